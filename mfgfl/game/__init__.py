"""What a user declares: the game, its losses and its file."""
