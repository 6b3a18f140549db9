"""Mechanisms that more than one policy uses."""
