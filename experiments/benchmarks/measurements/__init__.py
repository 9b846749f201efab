"""One file a benchmark. Each function that the catalogue names yields rows of the table."""
