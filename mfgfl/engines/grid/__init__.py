"""The grid engine: feedback policies for up to three weights."""
