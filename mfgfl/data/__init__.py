"""From a table of clients to arrays."""
