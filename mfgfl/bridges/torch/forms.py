"""Finding the types and shapes in which a module and its loss take a table's numbers."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mfgfl.bridges.torch.function import Form, Loss, ModuleFunction
from mfgfl.bridges.torch.probe import Probe, agree, described, probe_rows, pure_outputs, refusal
from mfgfl.errors import InputError
from mfgfl.game.user_model import Examples
from mfgfl_solvers.runtime.arrays import Floats

_BINARY_LOSSES = (
    functional.binary_cross_entropy_with_logits,
    nn.BCEWithLogitsLoss,
    functional.binary_cross_entropy,
    nn.BCELoss,
)
_LOSSES_BY_TASK = {
    "classification": (functional.cross_entropy, nn.CrossEntropyLoss, functional.nll_loss, nn.NLLLoss, *_BINARY_LOSSES),
    "regression": (
        *(functional.mse_loss, functional.l1_loss, functional.huber_loss, functional.smooth_l1_loss),
        *(nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss),
    ),
}
_ABOUT_TYPES = re.compile(r"dtype|type|Long|Double|Float|Byte")


def _is_among(loss: Loss, kinds: tuple[object, ...]) -> bool:
    """A user's subclass of one of these losses does not count, as it may take other targets."""
    return loss in kinds or type(loss) in kinds


def task_of(loss: Loss) -> str | None:
    return next((task for task, kinds in _LOSSES_BY_TASK.items() if _is_among(loss, kinds)), None)


class _Stage(IntEnum):
    """How far a trial came before it failed. The failure that came furthest is the one to report."""

    MODULE = auto()
    LOSS = auto()
    WIDTH = auto()
    MEAN = auto()


@dataclass(frozen=True)
class _Failure:
    stage: _Stage
    problem: str
    error: Exception | None = None

    @property
    def rank(self) -> tuple[int, bool]:
        """The highest is reported. A complaint about types ranks low, as it is usually about a form never meant."""
        return self.stage, not _ABOUT_TYPES.search(str(self.error))


class FormSearch:
    """Tries precisions, types and shapes until the module and its loss give a mean over the rows.

    The user's own form comes first, so that their code sees what it would in plain PyTorch.
    """

    def __init__(self, module: nn.Module, loss: Loss, examples: Examples, precision: torch.dtype) -> None:
        precisions = dict.fromkeys([precision, torch.float64, torch.float32])
        self._functions = [ModuleFunction(module, loss, own) for own in precisions]
        self._loss = loss
        self._examples = examples
        self._rows = probe_rows(examples)
        self._failures: list[_Failure] = []

    def best(self) -> Probe:
        """The form to train with. Classes are renumbered 0, 1, 2, … only for a loss that cannot take their values."""
        lookup = self._examples.target_values
        can_number = lookup is not None and bool(self._examples.classes)
        must_number = can_number and _is_among(self._loss, _BINARY_LOSSES) and not are_probabilities(lookup)
        found = None if must_number else self._first(lookup)
        if not found and can_number and all(failure.stage < _Stage.MEAN for failure in self._failures):
            found = self._first(None)
        if found:
            return found
        worst = max(self._failures, key=lambda failure: failure.rank)
        raise refusal(worst.problem + (f" {described(worst.error)}" if worst.error else "")) from worst.error

    def _first(self, lookup: Floats | None) -> Probe | None:
        """The first form that works, unless a later one gives the same loss in the precision that was asked for."""
        probes = self._working(lookup)
        if not (first := next(probes, None)):
            return None
        precise = (probe for probe in itertools.chain([first], probes) if probe.function is self._functions[0])
        return next((probe for probe in precise if agree(first.loss, probe.loss)), first)

    def _working(self, lookup: Floats | None) -> Iterator[Probe]:
        inputs, targets = self._examples.splits[0]
        for function, input_form in self._input_forms():
            x = input_form.of(inputs, self._rows)
            try:
                outputs = pure_outputs(function, x)
            except InputError:
                raise
            except Exception as error:  # The user's code may raise anything.
                problem = (
                    f"the module fails on a batch of {len(x)} rows of shape {input_form.shape}. It should take one "
                    "tensor, of any number of rows, with every token in its range."
                )
                self._failures.append(_Failure(_Stage.MODULE, problem, error))
                continue
            if lookup is None and (misfit := self._width_problem(outputs)):
                self._failures.append(_Failure(_Stage.WIDTH, misfit))
                continue
            values = [own for _, own in self._examples.splits] if lookup is None else [lookup]
            for dtype in _types(function.precision, values):
                forms = (Form(dtype, shape, lookup) for shape in self._target_shapes(outputs))
                probes = (Probe(function, input_form, form, x, form.of(targets, self._rows)) for form in forms)
                # A wrong shape would broadcast, and give a wrong number.
                if means := [probe for probe in probes if self._is_mean(probe, outputs)]:
                    yield min(means, key=lambda probe: probe.mixing)
                    break

    def _input_forms(self) -> Iterator[tuple[ModuleFunction, Form]]:
        given = self._examples.splits[0][0].shape[1:]
        shapes = dict.fromkeys([given, (), (1,)] if given in ((), (1,)) else [given])
        if np.dtype(self._examples.input_type).kind != "f":
            for shape, function in itertools.product(shapes, self._functions):
                yield function, Form(getattr(torch, self._examples.input_type), shape)
        for shape, function in itertools.product(shapes, self._functions):
            for dtype in _types(function.precision, [inputs for inputs, _ in self._examples.splits]):
                yield function, Form(dtype, shape)

    def _target_shapes(self, outputs: Any) -> list[tuple[int, ...]]:
        given = self._examples.target_shape
        if given not in ((), (1,)):
            return [given]
        is_single = isinstance(outputs, Tensor) and outputs.numel() == len(self._rows)
        return list(dict.fromkeys([tuple(outputs.shape[1:]), (), (1,)] if is_single else [given, ()]))

    def _is_mean(self, probe: Probe, outputs: Any) -> bool:
        try:
            if not probe.is_mean:
                self._failures.append(_Failure(_Stage.MEAN, probe.why_no_mean()))
            return probe.is_mean
        except Exception as error:  # The user's code may raise anything.
            problem = (
                f"the loss or its gradient fails on the outputs {_shape_of(outputs)} and the targets "
                f"{_shape_of(probe.y)}. They should fit each other, for any number of rows."
            )
            self._failures.append(_Failure(_Stage.LOSS, problem, error))
            return False

    def _width_problem(self, outputs: Any) -> str | None:
        """Why the outputs do not fit the classes, or None. A user's own loss may take any width."""
        classes = len(self._examples.classes)
        are_own_numbers = self._examples.classes == tuple(map(str, range(classes)))
        if not isinstance(outputs, Tensor) or (are_own_numbers and not task_of(self._loss)):
            return None
        width = outputs.numel() / len(self._rows)
        if (width == 1 and classes <= 2) or width >= classes > 0:
            return None
        wanted = f"a logit for each of the {classes} classes" if classes else "one number"
        return (
            f"the module should return {wanted} a row, and for {len(self._rows)} rows it returned "
            f"{_shape_of(outputs)}. Classes count from 0. "
            f"If the target is not for {'classification' if classes else 'regression'}, set data.task."
        )


def are_probabilities(values: Any) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)


def _types(precision: torch.dtype, columns: list[Floats]) -> Iterator[torch.dtype]:
    """The types that hold these numbers unchanged."""
    yield precision
    if all(np.array_equal(values, values.round()) for values in columns):
        yield torch.int64
        if all(map(are_probabilities, columns)):
            yield torch.bool


def _shape_of(value: Any) -> str:
    return str(tuple(value.shape)) if isinstance(value, Tensor) else f"(a {type(value).__name__})"
