"""Learning rates that depend on time alone: their costs, their gradients, and their optimisation."""
