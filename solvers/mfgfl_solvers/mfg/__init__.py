"""The equilibrium of a game on one grid, and its stability."""
