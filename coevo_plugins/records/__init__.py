"""Immutable records that every other layer shares."""
