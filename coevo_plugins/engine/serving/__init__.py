"""Answering one task: plan it, run the agents, and save the episode."""
