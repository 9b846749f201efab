"""Federated training: cohorts, local steps, aggregation and scores."""
