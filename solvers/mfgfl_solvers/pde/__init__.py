"""The HJB and Fokker-Planck equations as one Markov chain on a lattice."""
