"""Planning a real run: its cohorts, the clients' rates, and the server's step and momentum."""
