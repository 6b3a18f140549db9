"""Validating changes and feedback, and writing them in a transaction."""
