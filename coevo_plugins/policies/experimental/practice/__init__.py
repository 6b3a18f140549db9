"""Policies that generate practice tasks for the agents to learn from. They have helped only in simulation."""
