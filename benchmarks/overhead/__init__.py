"""What the library itself costs, as ratios within one run."""
