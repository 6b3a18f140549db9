"""Serving and learning. The engine asks plugins what to do, and is the only one that writes."""
