"""Particles of the game's equation, and their distance from a density."""
