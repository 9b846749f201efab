"""A user's module and loss as a model of a table."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from mfgfl.bridges.torch.forms import FormSearch, task_of
from mfgfl.bridges.torch.function import Loss, copy_of
from mfgfl.bridges.torch.predictor import TorchPredictor
from mfgfl.bridges.torch.probe import Probe, described, refusal
from mfgfl.bridges.torch.scores import scores_of
from mfgfl.errors import InputError
from mfgfl.game.user_model import Examples, FittedModel, UserModel
from mfgfl.warnings import Code
from mfgfl_solvers.runtime.arrays import Floats


class TorchModel(UserModel):
    """A PyTorch module as `Data(model=…)`. Training starts from the module's own weights, and never changes it.

    The module takes a batch of inputs as one tensor. `loss(outputs, targets)` returns the batch's mean, as PyTorch's
    own losses do. Parameters that do not require a gradient stay as they are.
    """

    kind = "torch"

    def __init__(self, module: nn.Module, loss: Loss) -> None:
        if not isinstance(module, nn.Module):
            raise InputError(f"TorchModel takes a torch.nn.Module, not {type(module).__name__}.")
        if isinstance(loss, type) or not callable(loss):
            raise InputError("TorchModel's loss should be a function or an instance, such as nn.CrossEntropyLoss().")
        parameters = list(module.parameters())
        if any(map(nn.parameter.is_lazy, parameters)):
            raise refusal("the module has lazy layers with no weights yet. Call it once on a batch.")
        if not any(parameter.requires_grad for parameter in parameters):
            raise refusal("the module has no parameters to train.")
        if any(tensor.is_complex() for tensor in (*parameters, *module.buffers())):
            raise refusal("the module holds complex numbers. Store them as real pairs, for torch.view_as_complex.")
        if any(parameter._backward_hooks for parameter in parameters):
            raise refusal("a parameter has a gradient hook, which a copy of the module would lose. Remove it.")
        try:
            self.module = copy_of(module).cpu()
        except (RuntimeError, TypeError) as error:
            raise refusal(
                "the module cannot be copied. Keep no computed tensors in it, and take weight_norm from "
                f"torch.nn.utils.parametrizations. {described(error)}"
            ) from error
        self.loss = loss
        self.task = task_of(loss)

    def module_at(self, weights: Floats) -> nn.Module:
        """A copy of the module that has these weights, such as a run's `final_server`."""
        module = copy_of(self.module)
        trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
        if np.shape(weights) != (size := sum(parameter.numel() for parameter in trained),):
            raise InputError(f"The module has {size:,} weights, and these have the shape {np.shape(weights)}.")
        nn.utils.vector_to_parameters(torch.tensor(weights, dtype=trained[0].dtype), trained)
        return module

    def fit_to(self, examples: Examples, l2: float) -> FittedModel:
        with _on_trial():
            finest = self._probe(examples, "float64")
            for split in examples.splits:
                finest.require_mean_on(*split)
        trained = finest.function.trained.items()
        names = (
            name + (str(list(index)).replace(" ", "") if index else "")
            for name, value in trained
            for index in np.ndindex(*value.shape)
        )
        penalty = np.concatenate(
            [np.full(value.numel(), l2 * ("bias" not in name.split(".")[-1])) for name, value in trained]
        )

        def predictor(precision: str) -> TorchPredictor:
            with _on_trial():
                probe = finest if precision == "float64" else self._probe(examples, precision)
                scores = scores_of(probe, examples)
            return TorchPredictor(probe, scores, (penalty if l2 else penalty[:0]).astype(precision))

        start = finest.function.start.double().numpy()
        return FittedModel(tuple(names), start, predictor, tuple(_warnings(finest, examples)))

    def _probe(self, examples: Examples, precision: str) -> Probe:
        probe = FormSearch(self.module, self.loss, examples, getattr(torch, precision)).best()
        probe.require_own_weights()
        if not probe.input_form.dtype.is_floating_point:
            _require_exact_integers(examples, precision)
        return probe


@contextmanager
def _on_trial() -> Iterator[None]:
    """Trials leave PyTorch's random state alone, and hide its warnings about the forms that prove wrong."""
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        yield


def _require_exact_integers(examples: Examples, precision: str) -> None:
    """Integer inputs, such as tokens, are held as floats, so they must be small enough to stay exact."""
    limit = 2 ** (np.finfo(precision).nmant + 1)
    if any(max(inputs.max(), -inputs.min()) >= limit for inputs, _ in examples.splits):
        remedy = ', or set training.precision = "float64"' * (precision != "float64")
        raise refusal(f"{precision} would round the integer inputs from {limit:,} up. Number them from 0{remedy}.")


def _warnings(probe: Probe, examples: Examples) -> Iterator[str]:
    if probe.function.precision != torch.float64:
        yield Code.LOW_PRECISION(
            "The module or its loss runs only in float32, as after x.float(), so its results have about seven digits."
        )
    if examples.target_values is not None and probe.target_form.lookup is None:
        shown = ", ".join(f"{index} for {label}" for index, label in enumerate(examples.classes[:4]))
        yield Code.RECODED_TARGET(
            f"The loss cannot take the target's own values, so it gets {shown}{', …' * (len(examples.classes) > 4)}. "
            "To choose another order, number the classes yourself."
        )
