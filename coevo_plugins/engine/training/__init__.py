"""Turning what a store has learned, or practice, into a model's weights."""
