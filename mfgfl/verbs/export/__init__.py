"""Writing learning rates for other frameworks."""
