"""What PyTorch's own losses tell of the task."""

from torch import nn
from torch.nn import functional

from mfgfl.bridges.torch.function import Loss

BINARY = (
    functional.binary_cross_entropy_with_logits,
    nn.BCEWithLogitsLoss,
    functional.binary_cross_entropy,
    nn.BCELoss,
)
_TASKS = {
    "classification": (functional.cross_entropy, nn.CrossEntropyLoss, functional.nll_loss, nn.NLLLoss, *BINARY),
    "regression": (
        *(functional.mse_loss, functional.l1_loss, functional.huber_loss, functional.smooth_l1_loss),
        *(nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss),
    ),
}


def is_among(loss: Loss, kinds: tuple[object, ...]) -> bool:
    """A user's subclass does not count, as it may take other targets."""
    return loss in kinds or type(loss) in kinds


def task_of(loss: Loss) -> str | None:
    return next((task for task, kinds in _TASKS.items() if is_among(loss, kinds)), None)
