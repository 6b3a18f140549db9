"""Background jobs that learn from feedback, and practice."""
