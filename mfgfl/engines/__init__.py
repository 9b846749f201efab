"""The ways to solve a game, each of which chooses its sizes, calls the solvers and warns."""
