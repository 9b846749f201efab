"""From a game to its clients, their model and their losses."""
