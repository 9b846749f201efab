"""Dividing rows between training, validation and test: once for a game, or in turn for cross-validation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mfgfl.data.bad_rows import empty_cells
from mfgfl.data.clients import Ownership
from mfgfl.data.federation import Federation, Rows
from mfgfl.data.tables.cells import as_cell, as_label, folded, quoted
from mfgfl.data.tables.labels import read_labels
from mfgfl.data.tables.table import Column, Mask
from mfgfl.errors import InputError, suggest
from mfgfl.game.data_settings import Holdout
from mfgfl.limits import require_feasible
from mfgfl.text import composed
from mfgfl_solvers.runtime.arrays import Integers

# Each split has its own random stream, as a partition has, so that splits with one seed are still independent.
_STREAMS = {"test": 2, "validation": 3, "folds": 4}
_IN_NO_FOLD = -1


class Division(NamedTuple):
    clients: tuple[str, ...]
    held_out_clients: tuple[str, ...]
    owners: Integers
    """(row,): an index into the `clients` followed by the `held_out_clients`."""
    parts: dict[str, Mask]
    """The rows of "train", and of each hold-out."""


def divide_rows(hold_outs: dict[str, Holdout], markers: dict[str, Column], ownership: Ownership) -> Division:
    """Each hold-out takes from the rows that those before it leave."""
    clients, owners, _ = ownership
    is_left = np.ones(len(owners), dtype=bool)
    is_out = np.zeros(len(clients), dtype=bool)
    parts = {}
    for key, hold_out in hold_outs.items():
        parts[key] = _held_out_rows(key, hold_out, markers.get(key), ownership, is_left)
        is_left = is_left & ~parts[key]
        if hold_out.by == "client":
            is_out[owners[parts[key]]] = True
    return Division(*_held_out_last(clients, is_out, owners), {"train": is_left} | parts)


def _held_out_last(
    clients: tuple[str, ...], is_out: Mask, owners: Integers
) -> tuple[tuple[str, ...], tuple[str, ...], Integers]:
    """The clients that stay, those held out, and the owners numbered through both. Each kind keeps its order."""
    turn = np.argsort(is_out, kind="stable")
    names = tuple(clients[client] for client in turn.tolist())
    staying = np.count_nonzero(~is_out)
    return names[:staying], names[staying:], np.argsort(turn)[owners]


def _shuffled_clients(clients: tuple[str, ...], among: Integers, random: np.random.Generator) -> Integers:
    """The clients are sorted by name before the shuffle, so that the order of the table's rows does not matter."""
    by_name = sorted(among.tolist(), key=lambda client: composed(clients[client]))
    return random.permutation(np.array(by_name, dtype=np.int64))


def _ranks_by_client(owners: Integers, order: Integers) -> Integers:
    """Each row's place among its client's, in an `order` that is sorted by client."""
    sizes = np.bincount(owners)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks


def _held_out_rows(key: str, hold_out: Holdout, marker: Column | None, ownership: Ownership, is_left: Mask) -> Mask:
    clients, owners, order = ownership
    random = np.random.default_rng([_STREAMS[key], hold_out.seed])
    fraction = hold_out.fraction or 0.0
    if marker:
        is_held = _by_values(key, hold_out, marker, is_left)
        if hold_out.by == "client":
            _require_whole_clients(key, marker, ownership, is_held, is_left)
    elif hold_out.by == "client":
        shuffled = _shuffled_clients(clients, np.unique(owners[is_left]), random)
        is_held = is_left & np.isin(owners, shuffled[: _nearest_count(fraction, len(shuffled))])
    else:
        rows = order[is_left[order]]
        is_held = np.zeros(len(owners), dtype=bool)
        is_held[rows] = _by_fraction(fraction, owners[rows], random)
    if not 0 < np.count_nonzero(is_held) < np.count_nonzero(is_left):
        raise _too_few(key, hold_out, owners, is_left, takes_all=bool(is_held.any()))
    return is_held


def _by_values(key: str, hold_out: Holdout, column: Column, is_left: Mask) -> Mask:
    if (unmarked := empty_cells(column) & is_left).any():
        raise column.error(unmarked, f"the value is missing, so data.{key} cannot place the row. Fill the gap.")
    spellings, codes = read_labels(column)
    labels = list(map(composed, spellings))
    values = [composed(as_label(as_cell(value))) for value in hold_out.values]
    for value in values:
        if value not in labels:
            raise InputError(f"data.{key}.values: no row has '{value}' in '{column.name}'. {suggest(value, labels)}")
    by_folded = {folded(value): value for value in values}
    for code, label in enumerate(labels):
        if label not in values and folded(label) in by_folded:
            raise column.error(
                codes == code,
                f"{{cell}} is nearly {quoted(by_folded[folded(label)])}. Correct it, or add it to data.{key}.values.",
            )
    return is_left & np.isin(codes, [labels.index(value) for value in values])


def _require_whole_clients(key: str, column: Column, ownership: Ownership, is_held: Mask, is_left: Mask) -> None:
    clients, owners, _ = ownership
    if (strays := is_left & ~is_held & np.isin(owners, owners[is_held])).any():
        raise column.error(
            strays,
            f"{{cell}} is not in data.{key}.values, though other rows of {quoted(clients[owners[strays.argmax()]])} "
            'are. Mark all of a client\'s rows alike, or leave out by = "client".',
        )


def _by_fraction(fraction: float, owners: Integers, random: np.random.Generator) -> Mask:
    """Hold out the whole number of rows nearest to `fraction` of all, with each client within a row of its part."""
    sizes = np.bincount(owners)
    quotas = np.floor(fraction * sizes).astype(np.int64)
    remainders = fraction * sizes - quotas
    # A client's last training row is taken only when no other client can round up.
    turns = np.lexsort((random.random(len(sizes)), -remainders, quotas + 1 >= sizes, remainders == 0))
    quotas[turns[: _nearest_count(fraction, len(owners)) - quotas.sum()]] += 1
    return _ranks_by_client(owners, np.lexsort((random.random(len(owners)), owners))) < quotas[owners]


def _nearest_count(fraction: float, count: int) -> int:
    return int(fraction * count + 0.5)


def _too_few(key: str, hold_out: Holdout, owners: Integers, is_left: Mask, takes_all: bool) -> InputError:
    problem = f"data.{key} leaves no {'training' if takes_all else key} rows"
    after_test = "" if is_left.all() else " that data.test leaves"
    if hold_out.fraction is None:
        if takes_all:
            return InputError(f"{problem}: every row{after_test} has one of its values. List fewer.")
        return InputError(f"{problem}: every row with one of its values is a test row. List other values.")
    count = len(np.unique(owners[is_left])) if hold_out.by == "client" else np.count_nonzero(is_left)
    if count == 1:
        remedy = 'Leave out by = "client"' if hold_out.by == "client" else "Add rows"
        return InputError(f"{problem}: the one {hold_out.by}{after_test} cannot be divided. {remedy}.")
    return InputError(
        f"{problem}: {hold_out.fraction:g} of the {count:,} {hold_out.by}s{after_test} rounds to "
        f"{'all of them. Lower' if takes_all else 'none. Raise'} data.{key}.fraction."
    )


def validation_folds(
    federation: Federation, folds: int, seed: int, by: str = "row", staying: Sequence[int] = ()
) -> Iterator[Federation]:
    """A federation for each fold, whose validation rows come from these training rows. They are made lazily.

    There are fewer than `folds` only if there are fewer rows or clients. A fold has the federation's columns, scaling
    and classes, and none of its held-out rows. By row, it has the same clients, and a client's only row is in no fold.
    By client, the `staying` clients are in no fold.
    """
    if folds < 2:
        raise InputError(f"Validation needs at least 2 folds, not {folds}.")
    # The table, the fold in use, and the next.
    memory = 3.0 * federation.train.features.nbytes
    require_feasible("Making validation rows", memory=memory, seconds=0, remedy="Set data.validation instead.")
    random = np.random.default_rng([_STREAMS["folds"], seed])
    turns = _turns_by_client(federation, staying, random) if by == "client" else _turns_by_row(federation, random)
    count = min(folds, int(turns.max()) + 1)
    fold_of_row = np.where(turns == _IN_NO_FOLD, _IN_NO_FOLD, turns % count)
    return (_fold(federation, fold_of_row == fold, by) for fold in range(count))


def _turns_by_row(federation: Federation, random: np.random.Generator) -> Integers:
    """(row,): its turn as rows are dealt to folds. A client's rows come together, by class, and so spread evenly."""
    rows = federation.train
    sizes = rows.sizes
    owners = rows.owners
    dealt = np.where(sizes > 1, sizes, 0)
    if not dealt.any():
        raise InputError(
            "No client has a second training row, so none can be held out for validation. Add rows, or hold out "
            'whole clients with data.validation = { fraction = 0.2, by = "client" }.'
        )
    classes = rows.targets if federation.classes else np.zeros(len(owners))
    ranks = _ranks_by_client(owners, np.lexsort((random.random(len(owners)), classes, owners)))
    # Without this cut, clients of one size would all deal their first class to the same fold.
    ranks = (ranks + random.integers(sizes.clip(1))[owners]) % sizes[owners]
    queue = random.permutation(len(sizes))
    firsts = np.empty_like(sizes)
    firsts[queue] = np.cumsum(dealt[queue]) - dealt[queue]
    return np.where(dealt[owners] > 0, firsts[owners] + ranks, _IN_NO_FOLD)


def _turns_by_client(federation: Federation, staying: Sequence[int], random: np.random.Generator) -> Integers:
    """(row,): its client's turn as the clients are dealt to the folds."""
    free = np.setdiff1d(np.flatnonzero(federation.train.sizes), staying)
    if len(free) < 2:
        raise InputError(
            f"Validation by client needs two clients that it can hold out in turn, and this game has {len(free)}. "
            "Add clients, or hold out rows with data.validation = { fraction = 0.2 }."
        )
    turns = np.full(len(federation.clients), _IN_NO_FOLD)
    turns[_shuffled_clients(federation.clients, free, random)] = np.arange(len(free))
    return turns[federation.train.owners]


def _fold(federation: Federation, is_held: Mask, by: str) -> Federation:
    rows = federation.train
    is_out = np.zeros(len(federation.clients), dtype=bool)
    is_out[rows.owners[is_held]] = by == "client"
    clients, held_out_clients, owners = _held_out_last(federation.clients, is_out, rows.owners)

    def taken(chosen: Mask, client_count: int) -> Rows:
        return Rows.owned(rows.features[chosen], rows.targets[chosen], owners[chosen], client_count)

    train = taken(~is_held, len(clients))
    weights = train.sizes if federation.shares_by_size else federation.shares[~is_out]
    if not weights.any():
        raise InputError("data.shares: a fold holds out every client that has a share. Set data.validation instead.")
    return replace(
        federation,
        clients=clients,
        held_out_clients=held_out_clients,
        train=train,
        validation=taken(is_held, len(federation.clients)),
        test=None,
        shares=weights / weights.sum(),
    )
