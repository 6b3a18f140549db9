"""Scoring an answer against the right one. An answer that a scorer can't read gets None, and not 0."""
