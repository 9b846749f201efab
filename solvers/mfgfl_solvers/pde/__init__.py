"""The compiled HJB and Fokker-Planck equations. `mfg/equations.py` states them, and is the place to begin.

On the fixed grid, `passes.py` solves both for a `GridProblem`, and `statistics.py` reads what a forward pass found.
Where that grid does not resolve the clouds, `windows.py` solves the forward equation again under the same policy.
"""
