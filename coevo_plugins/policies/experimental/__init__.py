"""Policies that learn from little feedback. Only `world` has gained on a real model, and the rest are experimental."""
