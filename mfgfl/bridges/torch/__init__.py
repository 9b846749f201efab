"""PyTorch modules as mfgfl's models, and plans as PyTorch's schedulers. It needs the extra `[torch]`."""

from importlib.util import find_spec

from mfgfl.errors import missing_extra

if find_spec("torch") is None:
    raise missing_extra("mfgfl.bridges.torch", "PyTorch", "torch")

from mfgfl.bridges.torch.model import TorchModel
from mfgfl.bridges.torch.scheduler import PlannedLR

__all__ = ["PlannedLR", "TorchModel"]
