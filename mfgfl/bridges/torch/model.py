"""A user's module and loss, and the checks that they suit federated training on a table."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from mfgfl.bridges.torch.predictor import ModuleFunction, TargetForm, TorchPredictor
from mfgfl.errors import InputError
from mfgfl.game.user_model import FittedModel, UserModel
from mfgfl_solvers.runtime.arrays import Floats

_TASKS = {
    "classification": (
        (functional.cross_entropy, functional.nll_loss, functional.binary_cross_entropy_with_logits),
        (nn.CrossEntropyLoss, nn.NLLLoss, nn.BCEWithLogitsLoss),
    ),
    "regression": (
        (functional.mse_loss, functional.l1_loss, functional.huber_loss, functional.smooth_l1_loss),
        (nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss),
    ),
}
_PROBE_ROWS = 7


class TorchModel(UserModel):
    """A PyTorch module as `Data(model=…)`. Training starts from the module's own weights, and never changes it.

    The module maps a batch of inputs to a number a row, or to logits. `loss(outputs, targets)` returns the batch's
    mean, as PyTorch's own losses do. Parameters that do not require a gradient stay as they are.
    """

    kind = "torch"

    def __init__(self, module: nn.Module, loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> None:
        if not isinstance(module, nn.Module):
            raise InputError(f"TorchModel takes a torch.nn.Module, not {type(module).__name__}.")
        if isinstance(loss, type) or not callable(loss):
            raise InputError("TorchModel's loss should be a function or an instance, such as nn.CrossEntropyLoss().")
        if any(nn.parameter.is_lazy(parameter) for parameter in module.parameters()):
            raise InputError("TorchModel: the module has lazy layers with no weights yet. Call it once on a batch.")
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise InputError("TorchModel: the module has no parameters to train.")
        if isinstance(loss, nn.BCELoss) or loss is functional.binary_cross_entropy:
            raise InputError(
                "TorchModel: the module should return logits. Drop its sigmoid, and use BCEWithLogitsLoss."
            )
        self.module, self.loss = copy.deepcopy(module).cpu(), loss
        self.task = next(
            (task for task, (functions, classes) in _TASKS.items() if loss in functions or isinstance(loss, classes)),
            None,
        )

    def module_at(self, weights: Floats) -> nn.Module:
        """A copy of the module that has these weights, such as a run's `final_server`."""
        module = copy.deepcopy(self.module)
        trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
        if np.shape(weights) != (size := sum(parameter.numel() for parameter in trained),):
            raise InputError(f"The module has {size:,} weights, and these have the shape {np.shape(weights)}.")
        nn.utils.vector_to_parameters(torch.tensor(weights, dtype=trained[0].dtype), trained)
        return module

    def fit_to(self, inputs: Floats, targets: Floats, classes: int, l2: float) -> FittedModel:
        rows = np.linspace(0, len(inputs) - 1, _PROBE_ROWS).astype(int)
        function, x, y = (
            ModuleFunction(self.module, self.loss, "float64"),
            torch.tensor(inputs[rows]),
            torch.tensor(targets[rows]),
        )
        with torch.random.fork_rng(devices=[]):
            outputs = _checked_outputs(function.module, x, classes)
            form = _target_form(function, outputs, y, classes)
            with _blaming("torch.func cannot differentiate the module and its loss for many clients at once"):
                function.gradients(form, function.start.expand(2, -1), x.expand(2, *x.shape), y.expand(2, -1), None)
        shapes = function.shapes.items()
        names = (
            name + (str(list(index)).replace(" ", "") if index else "")
            for name, shape in shapes
            for index in np.ndindex(*shape)
        )
        penalty = np.concatenate(
            [np.full(shape.numel(), l2 * ("bias" not in name.split(".")[-1])) for name, shape in shapes]
        )

        def predictor(precision: str) -> TorchPredictor:
            return TorchPredictor(
                ModuleFunction(self.module, self.loss, precision),
                form,
                x[:1],
                classes > 0,
                penalty if l2 else penalty[:0],
            )

        return FittedModel(tuple(names), function.start.numpy(), predictor)


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The user's code may raise anything.
        raise InputError(f"TorchModel: {what}. {type(error).__name__}: {str(error).strip()}") from error


@torch.no_grad()
def _checked_outputs(module: nn.Module, x: torch.Tensor, classes: int) -> torch.Tensor:
    before = {name: buffer.clone() for name, buffer in module.named_buffers()}
    with _blaming(f"the module fails on a batch of {len(x)} rows of shape {tuple(x.shape[1:])}"):
        outputs, again = module(x), module(x)
    for name, buffer in module.named_buffers():
        if name not in before or not torch.equal(buffer, before[name]):
            raise InputError(
                f"TorchModel: the module's buffer '{name}' changes as it runs, as BatchNorm's statistics do, and "
                "clients exchange only weights. Use GroupNorm or LayerNorm, or freeze it with module.eval()."
            )
    widths = {classes, 1} if classes == 2 else {classes or 1}
    shape = tuple(outputs.shape) if isinstance(outputs, torch.Tensor) else type(outputs).__name__
    if not (isinstance(outputs, torch.Tensor) and outputs.shape[:1] == x.shape[:1] and outputs.ndim <= 2) or not (
        (width := outputs[0].numel()) in widths or width > classes > 0
    ):
        wanted = f"a logit for each of the {classes} classes" if classes else "one number"
        raise InputError(
            f"TorchModel: the module should return {wanted} a row, and for {len(x)} rows it returned {shape}. "
            f"If the target is not for {'classification' if classes else 'regression'}, set data.task."
        )
    if not torch.isfinite(outputs).all():
        raise InputError("TorchModel: the module's first outputs are not finite.")
    if not torch.equal(outputs, again):
        raise InputError(
            "TorchModel: the module gives two answers for one input, as Dropout does, so a seed could not fix the "
            "run. Call module.eval() first."
        )
    with _blaming("the module fails on a single row, as when rows depend on each other through BatchNorm"):
        alone = torch.cat([module(row[None]).reshape(1, -1) for row in x])
    if not torch.allclose(alone, outputs.reshape(len(x), -1), rtol=1e-6, atol=1e-9 * float(outputs.abs().max())):
        raise InputError(
            "TorchModel: a row's output depends on the other rows of its batch, as with BatchNorm, so a client has "
            "no loss that is a mean over its rows. Use GroupNorm or LayerNorm."
        )
    return outputs


@torch.no_grad()
def _target_form(function: ModuleFunction, outputs: torch.Tensor, y: torch.Tensor, classes: int) -> TargetForm:
    """The one under which the loss is a mean over rows. The wrong one would broadcast, and give a wrong number."""
    forms = (
        [TargetForm.INDICES]
        if outputs[0].numel() > 1
        else [TargetForm.COLUMN, TargetForm.FLAT][:: 1 if outputs.ndim == 2 else -1]
    )
    # Unlike rows, since a module that starts at zero would hide any mixing.
    unlike = outputs + torch.linspace(-1, 1, outputs.numel()).reshape(outputs.shape).square().cumsum(0)
    labels = torch.arange(len(y)).remainder(classes).to(y.dtype) if classes else y + torch.arange(len(y))

    def is_mean(form: TargetForm) -> bool:
        with _blaming(f"the loss fails on outputs of shape {tuple(outputs.shape)}"):
            whole = function.loss(unlike, form.of(labels))
            singles = [function.loss(unlike[row, None], form.of(labels[row, None])) for row in range(len(y))]
            return whole.ndim == 0 and bool(torch.isclose(whole, torch.stack(singles).mean(), rtol=1e-9))

    failures = []
    for form in forms:
        try:
            with warnings.catch_warnings(action="ignore"):  # PyTorch warns of the form that is wrong.
                if is_mean(form):
                    return form
        except InputError as error:
            failures.append(error)
    if len(failures) == len(forms):
        raise failures[0]
    raise InputError(
        'TorchModel: the loss should return one number, the plain mean of its rows\' losses. Use reduction="mean". '
        'For class weights, return the mean of the loss with reduction="none".'
    )
