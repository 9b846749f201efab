"""Running an exported plan in Flower. It needs the extra `[flower]`."""

from importlib.util import find_spec

from mfgfl.errors import missing_extra

if find_spec("flwr") is None:
    raise missing_extra("mfgfl.bridges.flower", "Flower", "flower")

from mfgfl.bridges.flower.client import learning_rate, train_locally
from mfgfl.bridges.flower.strategy import PlannedStrategy

__all__ = ["PlannedStrategy", "learning_rate", "train_locally"]
