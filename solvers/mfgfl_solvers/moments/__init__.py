"""The normal closure of the Fokker-Planck equation: the mean and the full covariance of SGD, with no grid.

Each step replaces a client's gradient by its best linear fit over the client's normal cloud, and then moves the
moments exactly. For quadratic losses the fit is the gradient itself, so nothing is approximated.
"""
