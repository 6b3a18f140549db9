"""Learning across scopes: one rule for all, where several have the same rule or the same mistake."""
