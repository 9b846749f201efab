"""Federated training: cohorts, the algorithms, and the round that runs them."""
