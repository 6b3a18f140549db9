"""Policies that generate practice tasks for the agents to learn from."""
