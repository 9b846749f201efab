"""What every result can do: summarise, print, plot and save itself, and state its privacy."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import h5py

from mfgfl.game.file import parse_game
from mfgfl.game.game import Game
from mfgfl.results.hdf5 import writing_result
from mfgfl.results.record import Record, add_dataset, not_stored, stored
from mfgfl.results.tables import paragraph, rounded_up
from mfgfl.results.warning_codes import codes_of, plain_lists, with_codes
from mfgfl.warnings import Code

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Origin:
    """The game and the data that a result came from."""

    game_text: str
    data_sha256: str
    live_game: Game | None = field(default=None, compare=False, repr=False)
    """It holds the callables and DataFrames that the text cannot."""

    @classmethod
    def of(cls, game: Game, data_sha256: str) -> Self:
        return cls(game.to_toml(), data_sha256, game)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Record, ABC):
    """What every saved result has."""

    group_name: ClassVar[str]

    origin: Origin = not_stored()
    warnings: tuple[str, ...] = stored("warning", name="warning")
    """The text of each warning. Warnings also go to the logger `mfgfl`."""

    @property
    def game(self) -> Game:
        """The game that this result came from."""
        return self.origin.live_game or Game(**parse_game(self.origin.game_text, Path.cwd()))

    @property
    def warning_codes(self) -> tuple[Code, ...]:
        """The kind of each warning, as a member of `mfgfl.warnings.Code`."""
        return codes_of(self.warnings)

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """The headline numbers as plain Python values. This is what `--json` prints."""
        return plain_lists(self.warnings)

    @abstractmethod
    def report(self) -> str:
        """The text that the command prints, without the warnings."""

    def plot(
        self, kind: str = "overview", *, size: Sequence[float] | None = None, weights: str | Sequence[str] | None = None
    ) -> "Figure":
        """Draw the result as a matplotlib figure.

        `kind` is "overview" or one of the kinds that the manual's page on figures lists, such as "risk". `size` is the
        width and height in inches. `weights` names the parameters to show.
        """
        from mfgfl.figures.drawing import draw  # Matplotlib is slow to load.

        return draw(self, kind, size, weights)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an HDF5 file. A file already there is replaced only once the new one is whole."""
        with writing_result(Path(path), self.origin.game_text, self.origin.data_sha256) as file:
            self.write_groups(file)

    def write(self, group: h5py.Group) -> None:
        super().write(group)
        # A file that had no codes gains no text when it is saved again, and so keeps its checksum.
        if set(self.warning_codes) != {Code.UNCODED}:
            add_dataset(group, "warning_code", self.warning_codes, "warning")

    @classmethod
    def read(cls, group: h5py.Group, **not_stored_values: Any) -> Self:
        result = super().read(group, **not_stored_values)
        codes = group["warning_code"].asstr()[()] if "warning_code" in group else None
        return replace(result, warnings=with_codes(result.warnings, codes))

    def write_groups(self, file: h5py.File) -> None:
        self.write(file.create_group(self.group_name))

    @classmethod
    def read_groups(cls, file: h5py.File, origin: Origin) -> Self:
        return cls.read(file[cls.group_name], origin=origin)

    def __repr__(self) -> str:
        return "\n".join([self.report(), *(f"Warning: {warning}" for warning in self.warnings)])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PrivateResult(Result):
    """The result of a run that may have had [privacy]. These four numbers are None if it had not."""

    epsilon: float | None = None
    """An upper bound on ε for all rounds, at `delta`."""
    delta: float | None = None
    noise_multiplier: float | None = None
    clip: float | None = None

    @property
    def privacy(self) -> dict[str, Any] | None:
        """The guarantee, as `--json` prints it."""
        return None if self.epsilon is None else self._plain("epsilon", "delta", "noise_multiplier", "clip")

    def summary(self) -> dict[str, Any]:
        return ({"privacy": self.privacy} if self.privacy else {}) | super().summary()

    def with_privacy_line(self, report: str) -> str:
        if self.epsilon is None:
            return report
        line = f"No privacy: updates are clipped to {self.clip:.3g}, but get no noise."
        if math.isfinite(self.epsilon):
            line = (
                f"Privacy: ε ≤ {rounded_up(self.epsilon)} at δ = {self.delta:g} for each whole client (clip "
                f"{self.clip:.3g}, noise multiplier {self.noise_multiplier:.4g}). That covers the training of a "
                "deployed run alone: not tuning, standardising, the figures here, or a simulation, whose seed fixes "
                "its noise."
            )
        return f"{report}\n\n{paragraph(line)}"
