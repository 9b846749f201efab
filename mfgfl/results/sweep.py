"""What `sweep` returns."""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import h5py
import numpy as np
from numpy.typing import NDArray

from mfgfl.errors import InputError, suggest
from mfgfl.game.overrides import PRIVACY_LEVELS, is_seed
from mfgfl.results.ranking import Ranking
from mfgfl.results.record import not_stored
from mfgfl.results.result import Origin, Result
from mfgfl.results.sweep_runs import Outcome, Quantities, combinations, coordinate_of, one_line, stacked
from mfgfl.results.tables import (
    counted,
    numbers,
    paragraph,
    rounded_up,
    settings_text,
    short_text,
    text_table,
    value_text,
)
from mfgfl.results.warning_codes import plain_lists
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.averages import mean_and_error

_MOST_FAILURES = 5
_HEADLINES = {
    "solve": ("final_risk", "cost", "final_server"),
    "compare": ("particles_distance", "fedavg_distance", "final_risk"),
    "train": (
        "final_risk",
        "validation_log_loss",
        "validation_mse",
        "test_log_loss",
        "test_mse",
        "test_accuracy",
        "test_rmse",
        "worst_tenth_risk",
    ),
    "forecast": ("final_risk",),
}
_LOSSES = ("test_log_loss", "test_mse", "validation_log_loss", "validation_mse", "final_risk")
_WHAT_EPSILON_COVERS = (
    "Each ε covers the training of one deployed run at its δ: not these simulations, nor a choice among them that is "
    "made on the same clients."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep(Result):
    """A run for each combination of the swept values, which `sweep` returns.

    `sweep["final_risk"]` is an array with one axis for each swept key, followed by the quantity's own axes. The
    quantities are the summaries' single numbers, those of their inner tables with the names joined
    (`particles_distance`, `test_accuracy`), and their arrays, such as `cost`, `final_mean`, `final_server`, `risk`,
    `client_risk` and `coefficients`. Runs may differ in their types, weights, clients or rounds. These are matched by
    name, and what a run lacks is NaN. A failed run is NaN throughout. A private run also has `privacy_epsilon`, and the
    figures of its game without [privacy], such as `without_privacy_final_risk`.

    A sweep keeps summaries, not densities or policies. For a run's whole result, call the verb on
    `game.updated(run["settings"])`, with the run's `rounds` and `step` too for a forecast.
    """

    group_name: ClassVar[str] = "sweep"

    verb: str
    reused: int
    """How many runs were taken from an earlier attempt."""
    options: dict[str, Any] = not_stored()
    """The verb's options as they applied, such as `hold`, `budget` and `retune`."""
    over: dict[str, list[Any]] = not_stored()
    """The swept keys, each with its values."""
    outcomes: tuple[Outcome, ...] = not_stored()
    """How each run ended. The last swept key varies fastest."""

    @property
    def shape(self) -> tuple[int, ...]:
        """How many values each swept key has."""
        return tuple(map(len, self.over.values()))

    @property
    def runs(self) -> list[dict[str, Any]]:
        """Each run's summary, with its `settings`, whether it `failed`, and the `error`.

        A forecast's also has its `step`, `uploads`, `gradients` and `fault_times`.
        """
        return [
            {"settings": settings, "failed": bool(outcome.error), "error": outcome.error or None, **outcome.summary}
            | (plain_lists(outcome.warnings) if outcome.summary else {})
            for settings, outcome in zip(combinations(self.over), self.outcomes, strict=True)
        ]

    @property
    def failures(self) -> list[dict[str, Any]]:
        """The `runs` that failed."""
        return [run for run in self.runs if run["failed"]]

    @property
    def failed(self) -> NDArray[np.bool_]:
        """Whether each run failed, with one axis for each swept key."""
        return np.reshape([bool(outcome.error) for outcome in self.outcomes], self.shape)

    @property
    def quantities(self) -> dict[str, tuple[str, ...]]:
        """The name of each array, and of its dimensions."""
        return {name: (*self.over, *own) for name, own in self._stacked.dimensions.items()}

    @property
    def coordinates(self) -> dict[str, NDArray[Any]]:
        """The values along each dimension."""
        return self._stacked.coordinates | {key: coordinate_of(values) for key, values in self.over.items()}

    def __getitem__(self, name: str) -> Floats:
        """A quantity, which is NaN where a run failed."""
        arrays = self._stacked.arrays
        if name not in arrays:
            hint = suggest(str(name), arrays) if arrays else "All its runs failed."
            raise InputError(f"This sweep has no quantity '{name}'. {hint}")
        return arrays[name].copy()

    @cached_property
    def _stacked(self) -> Quantities:
        return stacked(self.outcomes, self.shape)

    @property
    def _headlines(self) -> list[str]:
        return [name for name in _HEADLINES[self.verb] if name in self.quantities]

    @property
    def _main_loss(self) -> list[str]:
        """A list of one name: the test loss, or else the validation loss or the risk. It is [] if all runs failed."""
        return [name for name in _LOSSES if name in self.quantities][:1]

    @property
    def _columns(self) -> list[str]:
        references = [f"without_privacy_{name}" for name in self._main_loss]
        return self._headlines + [name for name in references if name in self.quantities]

    @property
    def best(self) -> dict[str, Any] | None:
        """The run with the least mean final risk, in a sweep of forecasts whose risks can be compared."""
        choices = self._ranking.choices if self._ranking else []
        return next((choice.run for choice in choices if choice.mark == "best"), None)

    @cached_property
    def _ranking(self) -> Ranking | None:
        return Ranking.of(list(self.over), self.options, self.runs) if self.verb == "forecast" else None

    @property
    def _seed_axes(self) -> tuple[int, ...]:
        """The axes of swept seeds, which the table of a sweep of `train` averages over."""
        axes = (axis for axis, key in enumerate(self.over) if is_seed(key) and self.shape[axis] > 1)
        return tuple(axes) if self.verb == "train" else ()

    def summary(self) -> dict[str, Any]:
        found: dict[str, Any] = {"means": self._means()} if self._seed_axes else {}
        if ranking := self._ranking:
            best = self.best and self.best["settings"]
            found = {"best": best, "too_close": ranking.marked("close"), "verdict": ranking.verdict()}
        return {
            **self._plain("verb", "options", "over"),
            "failed": int(self.failed.sum()),
            "reused": self.reused,
            **found,
            "runs": self.runs,
            **super().summary(),
        }

    def report(self) -> str:
        failures = self.failures
        ranking = self._ranking
        heading = f"{counted(len(self.outcomes), 'run')} of {self.verb}"
        heading += f", {self.reused:,} kept from before" * bool(self.reused)
        heading += f": {len(failures):,} FAILED." if failures else "."
        if ranking:
            parts = [paragraph(ranking.verdict()), paragraph(heading, ranking.terms()), ranking.table()]
        elif self._seed_axes:
            seeds = math.prod(self.shape[axis] for axis in self._seed_axes)
            parts = [f"{heading} Each row is the mean of {seeds:,} seeds, ± its standard error.", self._mean_table()]
        else:
            parts = [heading, self._run_table()]
        if "privacy_epsilon" in self.quantities:
            parts.append(paragraph(_WHAT_EPSILON_COVERS))
        reasons = [
            f"Failed at {settings_text(run['settings'])}: {one_line(run['error'])}" for run in failures[:_MOST_FAILURES]
        ]
        if len(failures) > _MOST_FAILURES:
            reasons.append(f"… and {len(failures) - _MOST_FAILURES:,} more (--json has them all)")
        return "\n\n".join([*parts, "\n".join(reasons)]).rstrip()

    def _run_table(self) -> str:
        columns = [self[name].reshape(len(self.outcomes), -1) for name in self._columns]
        cells = [
            ["failed" if outcome.error else _present(column[index]) for column in columns]
            for index, outcome in enumerate(self.outcomes)
        ]
        return self._table(combinations(self.over), cells)

    def _mean_table(self) -> str:
        means = self._means()
        cells = [[_mean_text(row, name) for name in self._columns] for row in means]
        return self._table([row["settings"] for row in means], cells)

    def _table(self, settings: list[dict[str, Any]], cells: list[list[str]]) -> str:
        """Each row has its settings, its cells of `_columns`, and the greatest ε of its runs."""
        header = [*settings[0], *(name.replace("_", " ") for name in self._columns)]
        rows = [[*map(short_text, own.values()), *row] for own, row in zip(settings, cells, strict=True)]
        if "privacy_epsilon" in self.quantities:
            header.append("ε ≤")
            for row, epsilon in zip(rows, self["privacy_epsilon"].max(axis=self._seed_axes).flat, strict=True):
                row.append("" if math.isnan(epsilon) else rounded_up(epsilon))
        return text_table(header, rows) if header else ""

    def _means(self) -> list[dict[str, Any]]:
        """A row of means over the seeds for each setting. A failed seed makes it NaN: the others would flatter it."""
        others = {key: values for axis, (key, values) in enumerate(self.over.items()) if axis not in self._seed_axes}
        columns: dict[str, NDArray[Any]] = {"failed": self.failed.sum(axis=self._seed_axes)}
        for name in self._columns:
            columns[name], columns[f"{name}_error"] = mean_and_error(self[name], self._seed_axes)
        return [
            {"settings": settings, **{name: column.flat[index].item() for name, column in columns.items()}}
            for index, settings in enumerate(combinations(others))
        ]

    def write_groups(self, file: h5py.File) -> None:
        """The group has `over` and `options` as JSON attributes, and a dataset for each quantity.

        Each swept key is a dimension. Its coordinate holds numbers if all its values are numbers, and otherwise text.
        In a dimension's name, `/` is written `%2F` and `%` is written `%25`, and a swept table such as `cost` is
        `cost.*`. Each run also has `failed`, `error`, its `summary` as JSON, the `data_sha256` of its table, and an
        `identity`, which hashes all that it depends on. The root's `game` is the game before any swept value is set,
        and its `data_sha256` is empty if the runs used different tables.
        """
        super().write_groups(file)
        group = file[self.group_name]
        group.attrs.update(over=json.dumps(self.over), options=json.dumps(self.options))
        quantities = self._stacked
        swept = {_dimension_name(key): coordinate_of(values) for key, values in self.over.items()}
        for name, values in (swept | quantities.coordinates).items():
            _create(group, name, values).make_scale(name)
        by_run = {
            "summary": [json.dumps(outcome.summary) for outcome in self.outcomes],
            "error": [_storable(outcome.error) for outcome in self.outcomes],
            "data_sha256": [outcome.data_sha256 for outcome in self.outcomes],
            "identity": [outcome.identity for outcome in self.outcomes],
        }
        texts = {name: np.array(own, dtype=object).reshape(self.shape) for name, own in by_run.items()}
        for name, values in {"failed": self.failed.astype(np.int8), **texts, **quantities.arrays}.items():
            dataset = _create(group, name, values)
            for axis, dimension in enumerate((*swept, *quantities.dimensions.get(name, ()))):
                dataset.dims[axis].attach_scale(group[dimension])

    @classmethod
    def read_groups(cls, file: h5py.File, origin: Origin) -> Self:
        group = file[cls.group_name]
        for dataset in group.values():
            dataset[()]  # The arrays are rebuilt from the summaries, but damage to them should not go unseen.
        texts = (group[name].asstr()[()].flat for name in ("summary", "error", "data_sha256", "identity"))
        outcomes = tuple(Outcome(json.loads(summary), *rest) for summary, *rest in zip(*texts, strict=True))
        over = json.loads(group.attrs["over"])
        options = json.loads(group.attrs["options"])
        return cls.read(group, origin=origin, options=options, over=over, outcomes=outcomes)

    def __eq__(self, other: object) -> bool:
        # As text, because a diverged run's NaN is not equal to itself.
        return (
            isinstance(other, Sweep)
            and self.origin == other.origin
            and json.dumps(self.summary()) == json.dumps(other.summary())
        )


def _storable(message: str) -> str:
    return "\n".join(map(value_text, message.split("\n")))


def _present(values: Floats) -> str:
    return numbers(values[~np.isnan(values)])


def _mean_text(row: dict[str, Any], name: str) -> str:
    if row["failed"]:
        return f"{row['failed']:,} failed"
    return "" if math.isnan(row[name]) else f"{row[name]:.5g} ± {row[f'{name}_error']:.2g}"


def _dimension_name(key: str) -> str:
    """A swept key as an HDF5 name. "/" would be read as a path, and a bare `cost` is taken by a quantity."""
    return key.replace("%", "%25").replace("/", "%2F") + ".*" * ("." not in key and key != "horizon")


def _create(group: h5py.Group, name: str, values: NDArray[Any]) -> h5py.Dataset:
    if values.dtype == object:
        return group.create_dataset(name, data=values, dtype=h5py.string_dtype())
    return group.create_dataset(name, data=values, fletcher32=True)


def overview_of(sweep: Sweep) -> Ranking | list[str]:
    """What a sweep's default figure shows: its ranking, or these quantities."""
    if any(len(sweep.over.get(key, ())) > 1 for key in PRIVACY_LEVELS):
        return sweep._main_loss
    if (ranking := sweep._ranking) and ranking.choices:
        return ranking
    return [*sweep._headlines, *["risk"] * ("risk" in sweep.quantities)]
