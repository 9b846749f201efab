"""Running a federated algorithm on a game."""
