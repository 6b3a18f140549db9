"""Learning from the errors of tools, which needs no rating."""
