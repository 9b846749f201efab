"""From a game to its clients: their types, shares and losses."""
