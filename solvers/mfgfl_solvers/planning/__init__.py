"""Learning rates that depend on time alone: their costs, their gradients by adjoint, and their optimisation."""
