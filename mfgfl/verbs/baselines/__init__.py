"""Holding solved rates against tuned baselines."""
