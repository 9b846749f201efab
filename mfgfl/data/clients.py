"""Which client each row belongs to: by a column of names, or by an artificial partition."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfgfl.data.features import Feature
from mfgfl.data.roles import Roles
from mfgfl.data.tables.cells import as_text
from mfgfl.data.tables.labels import merge_spellings, read_labels, second_spelling
from mfgfl.data.tables.table import Column, Table, name_key
from mfgfl.errors import InputError
from mfgfl.game.data_settings import Data, Dirichlet, Iid, Shards
from mfgfl.warnings import Code
from mfgfl_solvers.runtime.arrays import Floats, Integers

_BINS_OF_A_NUMERIC_TARGET = 10
_PARTITION_STREAM = 1


class Ownership(NamedTuple):
    clients: tuple[str, ...]
    owners: Integers
    """(row,): an index into `clients`."""
    order: Integers
    """A fraction is drawn from the rows as they stand in this order."""


def assign_clients(
    data: Data,
    table: Table,
    roles: Roles,
    features: dict[str, Feature],
    targets: Floats,
    has_classes: bool,
    warnings: list[str],
) -> Ownership:
    if data.partition:  # It deals the rows in the order of their content, so that the file's order does not matter.
        order = _order_by_content(_sort_keys(targets, features, roles), table.row_count)
        clients, dealt = _partition_clients(data.partition, targets[order], has_classes)
        owners = np.empty_like(dealt)
        owners[order] = dealt
        return Ownership(clients, owners, order)
    assert roles.client is not None
    listed = table.clients if roles.client.name == table.client else ()
    return Ownership(*_natural_clients(roles.client, listed, warnings), np.arange(table.row_count))


def _natural_clients(column: Column, listed: tuple[str, ...], warnings: list[str]) -> tuple[tuple[str, ...], Integers]:
    """The clients that a column names, in order of first appearance, and each row's index among them."""
    cells, codes = column.distinct
    # A listed spelling outweighs any in the rows.
    uses = np.concatenate([np.full(len(listed), len(codes) + 1), np.bincount(codes)])
    names, merged = merge_spellings([*listed, *map(as_text, cells)], uses)
    owners = merged[len(listed) :][codes]
    if problem := second_spelling(column, names, owners):
        warnings.append(Code.SIMILAR_CLIENTS(f"{problem} They are kept as two clients."))
    return tuple(names), owners


def _sort_keys(targets: Floats, features: dict[str, Feature], roles: Roles) -> Iterator[Floats | Integers]:
    """Every column that tells one row from another. Features come by name, so that their order does not matter."""
    if roles.displaced:
        features = features | {roles.displaced.name: Feature(read_labels(roles.displaced)[1])}
    for name in sorted(features, key=name_key):
        yield from features[name].values.reshape(len(targets), -1).T
    yield targets
    for marker in roles.markers.values():
        yield read_labels(marker)[1]


def _order_by_content(keys: Iterable[NDArray[Any]], count: int) -> Integers:
    """The rows sorted by the first key, and where that ties by the next. Rows that tie in all are interchangeable."""
    order = np.arange(count)
    tied = np.arange(count)
    groups = np.zeros(count, dtype=np.int64)
    for key in keys:
        values = key[order[tied]]
        if (values == values[0]).all():
            continue
        turn = np.lexsort((values, groups))
        order[tied] = order[tied][turn]
        values = values[turn]
        groups = np.cumsum(np.concatenate([[0], (values[1:] != values[:-1]) | (groups[1:] != groups[:-1])]))
        is_tied = np.bincount(groups)[groups] > 1
        if not is_tied.any():
            break
        tied = tied[is_tied]
        groups = groups[is_tied]
    return order


def _partition_clients(
    partition: Iid | Dirichlet | Shards, targets: Floats, has_classes: bool
) -> tuple[tuple[str, ...], Integers]:
    """The names, and each row's client. Every row goes to one client, and every client gets a row."""
    count = len(targets)
    clients = partition.clients
    pieces = clients * partition.shards_per_client if isinstance(partition, Shards) else clients
    if pieces > count:
        kind = "shards" if isinstance(partition, Shards) else "clients"
        raise InputError(f"data.partition: {count:,} rows are too few for {pieces:,} {kind}.")
    random = np.random.default_rng([_PARTITION_STREAM, partition.seed])
    order = random.permutation(count)
    if not isinstance(partition, Iid):
        order = order[np.argsort(targets[order], kind="stable")]
    if isinstance(partition, Dirichlet):
        dealt = _dirichlet(targets[order], has_classes, partition, random)
    else:
        dealt = (random.permutation(pieces) % clients)[np.arange(count) * pieces // count]
    owners = np.empty(count, dtype=np.int64)
    owners[order] = dealt
    return tuple(f"client{number}" for number in range(1, clients + 1)), owners


def _dirichlet(ascending: Floats, has_classes: bool, partition: Dirichlet, random: np.random.Generator) -> Integers:
    groups = np.searchsorted(ascending, ascending)
    if not has_classes:
        groups = groups * _BINS_OF_A_NUMERIC_TARGET // len(ascending)
    clients = np.arange(partition.clients)
    parts = []
    # Each class is shared out, rather than each client filled, so no class can run out.
    for size in np.unique(groups, return_counts=True)[1]:
        cuts = np.cumsum(random.dirichlet(np.full(len(clients), partition.alpha)))
        # A random offset rounds each client's part up or down without favouring any.
        dealt = np.searchsorted(cuts[:-1], (np.arange(size) + random.random()) / size, side="right")
        parts.append(_interleaved(dealt, random))
    owners = np.concatenate(parts)
    empty = np.setdiff1d(clients, owners)
    shuffled = random.permutation(len(owners))
    spare = np.delete(shuffled, np.unique(owners[shuffled], return_index=True)[1])
    owners[spare[: len(empty)]] = empty
    return owners


def _interleaved(ascending: Integers, random: np.random.Generator) -> Integers:
    """Each client's turns spread evenly, so that none gets only the low or the high targets of a bin."""
    _, firsts, clients, counts = np.unique(ascending, return_index=True, return_inverse=True, return_counts=True)
    turns = np.arange(len(ascending)) - firsts[clients] + random.random(len(counts))[clients]
    return ascending[np.argsort(turns / counts[clients])]
