"""Adding, merging and specialising profiles."""
