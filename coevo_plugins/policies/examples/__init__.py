"""Examples: making them from rated tasks, choosing which to show, and retiring them."""
