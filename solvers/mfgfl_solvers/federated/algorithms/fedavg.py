"""FedAvg (McMahan et al. 2017): local SGD, and then an average. FedSGD is its case of one full-batch step.

Its three parts are the base classes in `rules.py`.
"""

from mfgfl_solvers.federated.rules import Algorithm


def build() -> Algorithm:
    return Algorithm()
