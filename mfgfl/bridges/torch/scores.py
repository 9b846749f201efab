"""Accuracy or errors, by how a module's outputs stand to its targets."""

import contextlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mfgfl.bridges.torch.forms import are_probabilities
from mfgfl.bridges.torch.probe import Probe
from mfgfl.game.user_model import Examples
from mfgfl_solvers.runtime.arrays import Floats


class Scores(NamedTuple):
    classifies: bool
    means: Callable[[Any, Tensor], list[Tensor]]
    """Maps outputs and float targets to the misfit, the error and the relative error of `Predictor.totals`."""


def scores_of(probe: Probe, examples: Examples) -> Scores:
    """Choose the scores from the outputs' shape. They are NaN where the outputs are neither predictions nor logits."""
    outputs = probe.function.outputs(probe.weights, probe.x)
    lookup = probe.target_form.lookup
    targets = np.concatenate([own for _, own in examples.splits]) if lookup is None else lookup
    values = np.unique(targets)
    task = examples.task
    classifies = task == "classification" or bool(examples.classes)
    undefined = Scores(classifies, lambda _, y: [y.new_full((), math.nan)] * 3)
    if not isinstance(outputs, Tensor):
        return undefined
    width, remainder = divmod(outputs.numel(), probe.y.numel())
    if width == 1 and not remainder:
        if task != "regression" and targets.ndim == 2 and values[0] >= 0 and np.allclose(targets.sum(axis=1), 1):
            return _distributions(_to_logits(outputs, 1))
        is_soft = classifies and are_probabilities(values)
        is_binary = task != "regression" and (len(values) == 2 or is_soft)
        return _binary(probe, outputs, values) if is_binary else Scores(False, _errors)
    axes = [axis for axis in range(1, outputs.ndim) if outputs.shape[axis] == width]
    are_indices = np.isin(values, np.arange(width)).all()
    if task == "regression" or len(axes) != 1 or not (are_indices or len(values) == width):
        return undefined
    return _classes(_to_logits(outputs, axes[0]), np.arange(width) if are_indices else values)


def _errors(outputs: Tensor, y: Tensor) -> list[Tensor]:
    errors = (outputs.reshape(y.shape) - y).abs()
    return [errors.square().mean(), errors.mean(), (errors / y.abs()).mean()]


def _class_means(log_loss: Tensor, mistakes: Tensor) -> list[Tensor]:
    return [log_loss, mistakes.to(log_loss.dtype).mean(), torch.zeros_like(log_loss)]


def _to_logits(outputs: Tensor, axis: int) -> Callable[[Tensor], Tensor]:
    """A function from outputs to logits (prediction, class), whether or not the module ends in a softmax."""
    is_softmax = bool((outputs >= 0).all() and ((outputs.sum(axis) - 1).abs() < 1e-5).all())
    return lambda own: (own.log() if is_softmax else own).movedim(axis, -1).flatten(0, -2)


def _classes(to_logits: Callable[[Tensor], Tensor], values: Floats) -> Scores:
    ascending = torch.tensor(values, dtype=torch.float64)

    def means(outputs: Tensor, y: Tensor) -> list[Tensor]:
        logits = to_logits(outputs)
        classes = torch.bucketize(y.reshape(-1), ascending.to(y.dtype))
        return _class_means(functional.cross_entropy(logits, classes), logits.argmax(dim=1) != classes)

    return Scores(True, means)


def _distributions(to_logits: Callable[[Tensor], Tensor]) -> Scores:
    def means(outputs: Tensor, y: Tensor) -> list[Tensor]:
        logits = to_logits(outputs)
        return _class_means(functional.cross_entropy(logits, y), logits.argmax(dim=1) != y.argmax(dim=1))

    return Scores(True, means)


def _binary(probe: Probe, outputs: Tensor, values: Floats) -> Scores:
    """An output is a logit if the loss pulls it from 0 towards each class's side, and else an estimate of y."""
    low, high = (0.0, 1.0) if are_probabilities(values) else values.tolist()

    def loss(output: float, target: float) -> Tensor:
        return probe.function.loss(torch.full_like(outputs, output), torch.full_like(probe.y, target))

    are_logits = False
    with contextlib.suppress(Exception):  # A loss of probabilities refuses a negative one.
        are_logits = bool(loss(-0.1, low) < loss(0, low) and loss(0.1, high) < loss(0, high))
    if not are_logits and len(values) == 2:
        low, high = values.tolist()

    def means(outputs: Tensor, y: Tensor) -> list[Tensor]:
        outputs = outputs.reshape(y.shape).to(y.dtype)
        chance = (y - low) / (high - low)
        logits = outputs if are_logits else torch.logit((outputs - low) / (high - low), torch.finfo(y.dtype).eps)
        log_loss = torch.logaddexp(logits, torch.zeros_like(logits)) - chance * logits
        return _class_means(log_loss.mean(), (logits > 0) != (chance > 0.5))

    return Scores(True, means)
