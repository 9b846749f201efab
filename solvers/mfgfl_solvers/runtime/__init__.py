"""What every kernel stands on: compiling, vector arithmetic, threads and random numbers."""
