"""Arms that run on real models."""
