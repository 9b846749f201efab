"""Changing a game's keys by dotted paths, as `--set` does."""

import tomllib
from collections.abc import Iterable, Mapping
from typing import Any

from mfgfl.errors import InputError, suggest
from mfgfl.game.section import MOST_DEPTH, TOO_DEEP, Section
from mfgfl.game.settings import Client
from mfgfl.text import composed

PRIVACY_LEVELS = ("privacy.epsilon", "privacy.noise_multiplier")
# Keys that exclude each other, so that setting one replaces the other.
_EXCLUSIVE_PAIRS = {
    "training.epochs": "training.local_steps",
    "training.cohort": "training.fraction",
    "privacy.epsilon": "privacy.noise_multiplier",
}
_REPLACED_BY = _EXCLUSIVE_PAIRS | {second: first for first, second in _EXCLUSIVE_PAIRS.items()}


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `table.key=VALUE`, where the value is TOML or a bare word."""
    settings = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set takes table.key=VALUE, not '{assignment}'.")
        try:
            settings[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except (tomllib.TOMLDecodeError, RecursionError):
            settings[key.strip()] = text.strip()
    return settings


def apply_overrides(keys: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a game's keys with the settings in place. A value of None removes its key."""
    result = dict(keys)
    for path, value in settings.items():
        if path.count(".") > MOST_DEPTH:
            raise InputError(TOO_DEEP)
        table, _, rest = path.partition(".")
        if table == "client" and rest:
            result[table] = _with_client_key(result, rest, value)
        elif table == "fault" and rest:
            result[table] = _with_fault_key(result, rest, value)
        else:
            result = _with_key(result, path, value, path)
            if (replaced := _REPLACED_BY.get(path)) and value is not None and replaced not in settings:
                result = _with_key(result, replaced, None, replaced)
    return result


def _as_dict(table: Any, full_path: str) -> dict[str, Any]:
    if isinstance(table, Section):
        return table.given() | {key: value for key, value in table if key == "kind"}
    if not isinstance(table, Mapping | None):
        raise InputError(f"Cannot set {full_path}: it lies inside {table!r}, which is not a table.")
    return dict(table or {})


def _with_key(table: Any, path: str, value: Any, full_path: str) -> dict[str, Any]:
    result = _as_dict(table, full_path)
    key, _, rest = path.partition(".")
    if rest:
        result[key] = _with_key(result.get(key), rest, value, full_path)
    elif value is None:
        result.pop(key, None)
    else:
        result[key] = value
    return result


def _tables(game: Mapping[str, Any], name: str, full_path: str) -> list[dict[str, Any]]:
    tables = game.get(name, ())
    if not isinstance(tables, list | tuple):
        raise InputError(f"{name}: should be a list of tables: head each with [[{name}]], in double brackets.")
    return [_as_dict(table, full_path) for table in tables]


def _with_client_key(game: Mapping[str, Any], path: str, value: Any) -> list[dict[str, Any]]:
    full_path = f"client.{path}"
    clients = _tables(game, "client", full_path)
    names = [composed(str(client.get("name") or position)) for position, client in enumerate(clients, 1)]
    path = composed(path)
    # A name may hold dots, so the longest that fits is the one meant.
    name = max((name for name in names if path.startswith(name + ".")), key=len, default=None)
    if name is None:
        name = path.rpartition(".")[0]
        if not name:
            raise InputError(f"Cannot set {full_path}: name the client too, as in client.NAME.{path}.")
        if game.get("data") is None:
            wanted = path.partition(".")[0]
            raise InputError(f"Cannot set {full_path}: there is no client '{wanted}'. {suggest(wanted, names)}")
        names.append(name)
        clients.append(Client(name=name).given())
    index = names.index(name)
    clients[index] = _with_key(clients[index], path.removeprefix(name + "."), value, full_path)
    return clients


def _with_fault_key(game: Mapping[str, Any], path: str, value: Any) -> list[dict[str, Any]]:
    full_path = f"fault.{path}"
    faults = _tables(game, "fault", full_path)
    position, _, rest = path.partition(".")
    if not (rest and position.isdecimal() and 1 <= int(position) <= len(faults)):
        raise InputError(
            f"Cannot set {full_path}: faults go by position, as in fault.1.time, and the game has {len(faults)}."
        )
    faults[int(position) - 1] = _with_key(faults[int(position) - 1], rest, value, full_path)
    return faults


def is_seed(key: str) -> bool:
    return key.endswith(".seed")
