"""Particles of the game's equation, and their distance from a density.

There are two simulators, because they check different things. `particles.py` takes the windows' own Euler step, with
normal noise and tables of the losses, and so tests the grid's numerics. `copied_run.py` runs the real round of training
on the clients' rows, and so tests the model. It needs no table, and takes any number of weights, but is far slower.
"""
