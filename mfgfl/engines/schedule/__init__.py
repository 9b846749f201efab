"""The schedule engine: learning rates by time alone, for any number of weights."""
