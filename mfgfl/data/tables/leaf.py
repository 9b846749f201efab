"""LEAF's JSON: `users`, and `user_data` with each one's `x` and `y`."""

import json
from dataclasses import replace
from statistics import mode
from typing import Any

import numpy as np

from mfgfl.data.size_limits import require_reading_fits
from mfgfl.data.tables.cells import as_text, texts_of
from mfgfl.data.tables.frames import read_arrays
from mfgfl.data.tables.table import Table
from mfgfl.errors import InputError
from mfgfl.text import composed

# The peak memory of parsing: a value is held as a Python float and in arrays, and a sample adds a list and a label.
_BYTES_A_VALUE = 72
_BYTES_A_SAMPLE = 320


def read_leaf(content: bytes, source: str) -> Table:
    """`content` is UTF-8."""
    objects = _BYTES_A_VALUE * content.count(b",") + _BYTES_A_SAMPLE * content.count(b"[")
    require_reading_fits(source, 2 * len(content) + objects)
    samples = _samples_by_user(_parse(content.decode("utf-8-sig"), source), source)
    places = [(user, number) for user, (x, _) in samples.items() for number in range(1, len(x) + 1)]
    if not places:
        raise InputError(f"{source} has no samples.")

    def place(row: int) -> str:
        return "{}, user '{}', sample {}".format(source, *places[row])

    x = [sample if isinstance(sample, list) else [sample] for x, _ in samples.values() for sample in x]
    y = [label[0] if isinstance(label, list) and len(label) == 1 else label for _, y in samples.values() for label in y]
    for row, (sample, label) in enumerate(zip(x, y, strict=True)):
        if len(sample) != len(x[0]):
            raise InputError(f"{place(row)}: x has {len(sample)} values, and the first sample's has {len(x[0])}.")
        if {list, dict} & {type(label), *map(type, sample)}:
            raise InputError(f"{place(row)}: x should be a flat list of numbers, and y a single value.")
    are_numbers = all(set(map(type, sample)) <= {float} for sample in x)
    features = np.array(x, dtype=float if are_numbers else object).T
    columns = {f"x{number}": values for number, values in enumerate(features, 1)}
    table = read_arrays({"user": [user for user, _ in places], **columns, "y": y}, source, place)
    return replace(table, client="user", target="y", clients=tuple(samples))


def _parse(text: str, source: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(keys := dict(pairs)) < len(pairs):
            raise InputError(f"{source}: the key '{mode(key for key, _ in pairs)}' appears twice in one object.")
        return keys

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(f"{source}, line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}.") from None
    except InputError:
        raise
    except (RecursionError, ValueError):
        raise InputError(f"{source} is not LEAF's JSON: it is nested too deeply, or a number is too long.") from None


def _samples_by_user(leaf: Any, source: str) -> dict[str, tuple[list[Any], list[Any]]]:
    if not (isinstance(leaf, dict) and isinstance(leaf.get("users"), list) and isinstance(leaf.get("user_data"), dict)):
        raise InputError(f"{source} is not LEAF's JSON, which has a list `users` and an object `user_data`.")
    entries = {composed(as_text(user)): entry for user, entry in leaf["user_data"].items()}
    if len(entries) < len(leaf["user_data"]):
        raise InputError(f"{source}: two names in `user_data` differ only in spacing or Unicode form.")
    counts = leaf.get("num_samples")
    if counts is not None and not (isinstance(counts, list) and len(counts) == len(leaf["users"])):
        raise InputError(f"{source}: `num_samples` should have one number for each of `users`.")
    users = texts_of(leaf["users"])
    if len(listed := set(map(composed, users))) < len(users):
        raise InputError(f"{source}: user '{mode(map(composed, users))}' is listed twice in `users`.")
    samples = {}
    for position, user in enumerate(users):
        entry = entries.get(composed(user))
        if not (isinstance(entry, dict) and isinstance(entry.get("x"), list) and isinstance(entry.get("y"), list)):
            raise InputError(f"{source}: user '{user}' needs the lists `x` and `y` in `user_data`.")
        x, y = samples[user] = entry["x"], entry["y"]
        if len(x) != len(y):
            raise InputError(f"{source}: user '{user}' has {len(x)} samples in `x` and {len(y)} in `y`.")
        if counts is not None and as_text(counts[position]) != str(len(x)):
            raise InputError(f"{source}: user '{user}' has {len(x)} samples, but `num_samples` is {counts[position]}.")
    if unlisted := entries.keys() - listed:
        raise InputError(f"{source}: user '{min(unlisted)}' is in `user_data` but not in `users`.")
    return samples
