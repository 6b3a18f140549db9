"""Plugins and helpers that more than one policy uses."""
