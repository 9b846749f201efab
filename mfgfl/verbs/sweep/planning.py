"""Finding out, before any work, which combinations are games and what identifies each run."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from mfgfl.data.tables.content import sha256_of
from mfgfl.data.tables.frames import fingerprint, read_memory
from mfgfl.errors import InputError, suggest
from mfgfl.game.data_settings import Data
from mfgfl.game.game import Game
from mfgfl.game.section import Section
from mfgfl.replay.solved_rates import equilibrium_of
from mfgfl.results.result import Result
from mfgfl.text import composed
from mfgfl.verbs.sweep.job import Job, Position
from mfgfl.verbs.sweep.packing import code_digest
from mfgfl.version import __version__


@dataclass(frozen=True)
class RunList:
    identities: dict[Position, str]
    """For each valid combination, a SHA-256 of everything that its result depends on."""
    refusals: dict[Position, str]


def plan_runs(job: Job) -> RunList:
    """Also reads the tables into `job.files`. Raises if no combination can run, as when a key is mistyped."""
    plan, identifier = RunList({}, {}), _Identifier(job)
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
    """A result has the same one before it is saved and after it is loaded."""
    if not isinstance(schedule, Result):
        return code_digest(schedule)
    solved = equilibrium_of(schedule, "schedule")
    digest = hashlib.sha256((solved.origin.game_text + solved.origin.data_sha256).encode())
    for field in fields(solved):
        if isinstance(values := getattr(solved, field.name), np.ndarray) and values.dtype.kind in "if":
            digest.update(values.astype(float).tobytes())
    return digest.hexdigest()


def _require_one_fitting_table(job: Job, positions: Iterable[Position]) -> None:
    """Only the table can tell that a column's name, or the NAME of client.NAME.key, is mistyped."""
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
            return {
                **dict(value),
                "table": self._once(value.table, lambda table: fingerprint(read_memory(table, value.has_user_model))),
            }
        if isinstance(value, Section):
            return dict(value)
        if isinstance(value, Path):
            return value.name, self._once(self._job.content(value), sha256_of)
        return self._once(value, code_digest) if callable(value) else repr(value)

    def _once(self, value: Any, digest: Callable[[Any], str]) -> str:
        if id(value) not in self._digests:
            self._digests[id(value)] = value, digest(value)
        return self._digests[id(value)][1]
