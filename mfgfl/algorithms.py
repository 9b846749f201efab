"""Your own federated algorithm: a client rule, an aggregator and a server rule, in plain NumPy.

>>> import mfgfl, numpy as np
>>> class Median(Aggregator):
...     def combine(self, updates, shares):
...         return np.median(updates, axis=1)
>>> mfgfl.train(mfgfl.load_game("clinics", {"training.algorithm": Algorithm(aggregator=Median())})).algorithm
'Median'
"""

from typing import Any

from mfgfl.errors import InputError, suggest
from mfgfl.game.training_settings import ALGORITHMS, Training
from mfgfl.training.setup import algorithm_of
from mfgfl_solvers.federated.rules import Aggregator, Algorithm, ClientRule, ServerRule

__all__ = ["Aggregator", "Algorithm", "ClientRule", "ServerRule", "built_in"]


def built_in(name: str, **settings: Any) -> Algorithm:
    """A built-in algorithm, whose parts can join your own. `settings` are its own keys of [training].

    >>> mine = Algorithm(client=built_in("scaffold").client, server=built_in("fedavgm", server_momentum=0.5).server)
    """
    names = [own for own, traits in ALGORITHMS.items() if not traits.rules_of]
    if name not in names:
        raise InputError(f"There are no built-in rules called {name!r}. {suggest(str(name), names)}")
    keys = ALGORITHMS[name].keys
    for key in sorted(settings.keys() - keys):
        raise InputError(f"The rules of {name} take {', '.join(keys) or 'no settings'}. Set {key} in the game.")
    if settings.get("q") and "lipschitz" not in settings:
        raise InputError("Give lipschitz too: its default is 1 / training.step, which is not known here.")
    return algorithm_of(Training(algorithm=name, **settings))
