"""Forecasting the law of a real run."""
