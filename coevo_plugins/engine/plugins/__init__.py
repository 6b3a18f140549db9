"""Loading policies, and calling their plugins' hooks."""
