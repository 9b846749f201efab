"""Following clients under a given policy: as particles, as densities in moving windows, and by real SGD."""
