"""Policies that have helped only in simulation."""
