"""Holding an equilibrium's density against particles and against real FedAvg."""
