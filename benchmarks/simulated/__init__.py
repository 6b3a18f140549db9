"""Simulations. Their agents react only to their briefing, so they prove logic and show no learning."""
