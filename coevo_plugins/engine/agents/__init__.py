"""Turning the user's objects into adapters, and tracking which of them learning may call."""
