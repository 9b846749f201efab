"""A sweep's job: all that a worker needs for any run, and what identifies each run."""

import hashlib
import json
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from mfgfl.data.federation import Federation
from mfgfl.data.loading import LoadedData, read_federation
from mfgfl.data.tables.content import Content, read_content, sha256_of
from mfgfl.data.tables.frames import fingerprint, read_memory
from mfgfl.errors import InputError, suggest
from mfgfl.game.data_settings import Data
from mfgfl.game.game import Game
from mfgfl.game.section import Section
from mfgfl.replay.solved_rates import equilibrium_of
from mfgfl.results.result import Result
from mfgfl.results.sweep_runs import Outcome
from mfgfl.results.tuned import Tuned
from mfgfl.text import composed
from mfgfl.verbs.sweep.packing import code_digest
from mfgfl.version import __version__
from mfgfl_solvers.federated.rules import Algorithm

Position = tuple[int, ...]
"""A run's place along each swept key."""
Report = Callable[[float], None]
"""Is told how much of the running work is done, where one whole run counts as 1."""
EndedRuns = Generator[tuple[Position, Outcome | None], None, None]
"""Each run as it ends, with None for one whose worker died."""


@dataclass
class Job:
    game: Game
    axes: dict[str, list[Any]]
    verb: str
    options: dict[str, Any]
    schedule: Any = None
    files: dict[Path, Content] = field(default_factory=dict)
    """The content of every `data.file`, read once: workers may have no such disk, and a file may change."""
    _latest: tuple[str, Data, Federation] | None = None

    def game_at(self, position: Position) -> Game:
        settings = [(key, values[index]) for (key, values), index in zip(self.axes.items(), position, strict=True)]
        # A whole table goes in before the keys inside it, which it would otherwise erase.
        return self.game.updated(dict(sorted(settings, key=lambda setting: setting[0].count("."))))

    def loaded(self, game: Game) -> Game:
        """The game with its table already read, so that running it opens no file."""
        return game.updated({"data": LoadedData.of(game.data, self.federation(game.data))}) if game.data else game

    def federation(self, data: Data) -> Federation:
        """The encoded table. Reading it can take longer than a run, so the latest is kept."""
        settings = repr([item for item in data if item[0] != "table"])
        if not (self._latest and self._latest[0] == settings and self._latest[1].table is data.table):
            self._latest = settings, data, read_federation(data, self.content(data.file) if data.file else None)
        return self._latest[2]

    def content(self, path: Path) -> Content:
        if path not in self.files:
            self.files[path] = read_content(path.expanduser())
        return self.files[path]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_latest": None}


@dataclass(frozen=True)
class RunList:
    identities: dict[Position, str]
    """For each valid combination, a SHA-256 of everything that its result depends on."""
    refusals: dict[Position, str]
    """For each other combination, why it is no valid game."""


def plan_runs(job: Job) -> RunList:
    """Find which combinations are games, and read their tables into `job.files`. Raises if none is, as after a typo."""
    plan = RunList({}, {})
    identifier = _Identifier(job)
    for position in np.ndindex(*map(len, job.axes.values())):
        try:
            plan.identities[position] = identifier.identity(job.game_at(position))
        except InputError as error:
            plan.refusals[position] = str(error)
    if not plan.identities:
        raise InputError(next(iter(plan.refusals.values())))
    _require_one_fitting_table(job, plan.identities)
    return plan


def schedule_digest(schedule: Any) -> str:
    """A SHA-256 of the schedule. A result has the same one before it is saved and after it is loaded."""
    if not isinstance(schedule, Result):
        return code_digest(schedule)
    solved = schedule if isinstance(schedule, Tuned) else equilibrium_of(schedule, "schedule")
    digest = hashlib.sha256((solved.origin.game_text + solved.origin.data_sha256).encode())
    digest.update(solved.recommended.encode() if isinstance(solved, Tuned) else b"")
    for values in (getattr(solved, own.name) for own in fields(solved)):
        if isinstance(values, np.ndarray) and values.dtype.kind in "if":
            digest.update(values.astype(float).tobytes())
    return digest.hexdigest()


def _require_one_fitting_table(job: Job, positions: Iterable[Position]) -> None:
    """Raise unless some run fits its table, which alone can show a mistyped column or client's name."""
    errors = []
    for game in map(job.game_at, positions):
        try:
            clients = job.federation(game.data).clients if game.data else game.client_names
            for name in game.client_names:
                if composed(name) not in map(composed, clients):
                    raise InputError(f"client.{name}: the table has no such client. {suggest(name, clients)}")
            return
        except InputError as error:
            errors.append(str(error))
    raise InputError(errors[0])


class _Identifier:
    """Hashes a run's settings. A table or a function that many runs share is hashed only once."""

    def __init__(self, job: Job) -> None:
        self._job = job
        # Each entry keeps its object alive, so that no other takes its id.
        self._digests: dict[int, tuple[Any, str]] = {}

    def identity(self, game: Game) -> str:
        job = self._job
        # A solve that follows others depends on them too.
        earlier = [job.game, job.axes] if job.options.get("follow") else []
        text = json.dumps([__version__, job.verb, job.options, game, *earlier], default=self._plain)
        return hashlib.sha256(text.encode()).hexdigest()

    def _plain(self, value: Any) -> Any:
        if isinstance(value, Data) and value.table is not None:
            digest = self._once(value.table, lambda table: fingerprint(read_memory(table, value.has_user_model)))
            return dict(value) | {"table": digest}
        if isinstance(value, Section):
            return dict(value)
        if isinstance(value, Path):
            return value.name, self._once(self._job.content(value), sha256_of)
        return self._once(value, code_digest) if callable(value) or isinstance(value, Algorithm) else repr(value)

    def _once(self, value: Any, digest: Callable[[Any], str]) -> str:
        if id(value) not in self._digests:
            self._digests[id(value)] = value, digest(value)
        return self._digests[id(value)][1]
