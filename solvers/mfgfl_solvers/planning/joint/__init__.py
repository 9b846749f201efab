"""Planning the clients' rates together with the server's step and momentum, for a real run with its cohorts."""
