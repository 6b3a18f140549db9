"""Policies in which a model scores the answers that get no feedback."""
