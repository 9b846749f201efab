"""From the [data] table to a federation."""

import numpy as np

from mfgfl.data.bad_rows import complete_rows, refuse_rounded_ids
from mfgfl.data.clients import assign_clients
from mfgfl.data.features import encode_features, read_features
from mfgfl.data.federation import Federation, Rows
from mfgfl.data.generators import generate
from mfgfl.data.hold_outs import Division, divide_rows
from mfgfl.data.roles import assign_roles, given_shape, request_of
from mfgfl.data.tables.content import Content, read_content, sha256_of
from mfgfl.data.tables.frames import fingerprint, read_memory
from mfgfl.data.tables.numbers import NumberReader
from mfgfl.data.tables.table import Mask, Table
from mfgfl.data.targets import read_targets
from mfgfl.errors import InputError, suggest
from mfgfl.game.data_settings import Data
from mfgfl.text import composed
from mfgfl.warnings import Code
from mfgfl_solvers.runtime.arrays import Floats, Integers


class LoadedData(Data):
    """The [data] table together with its rows, for a sweep's worker, which may not have their file."""

    _federation: Federation

    @staticmethod
    def of(data: Data, federation: Federation) -> "LoadedData":
        loaded = LoadedData(**data.given())
        loaded._federation = federation
        return loaded


def load_federation(data: Data) -> Federation:
    return data._federation if isinstance(data, LoadedData) else read_federation(data)


def read_federation(data: Data, content: Content | None = None) -> Federation:
    """Read, check, split and encode the rows that `data` describes. `content` stands in for its file's bytes."""
    if data.has_user_model and isinstance(data.model, str):
        raise InputError(
            f'data.model: "{data.model}" stands for a model from Python, which files do not store. Pass the game '
            "again, as in train(game, result) or compare(result, game=game)."
        )
    table, sha256 = _read_source(data, content)
    warnings = list(table.warnings)
    roles = assign_roles(table, data, warnings)
    complete = complete_rows(table, roles, data.missing == "drop", warnings)
    if not complete.all():
        kept = table.keeping(complete)
        roles = roles.moved(dict(zip(table.columns, kept.columns, strict=True)))
        table = kept
    refuse_rounded_ids(roles)
    numbers = NumberReader(table, data.decimal, warnings)
    is_categorical = roles.target in roles.categorical
    targets, classes, target_values = read_targets(roles.target, data, is_categorical, numbers, warnings)
    features = read_features(roles, numbers, warnings)
    ownership = assign_clients(data, table, roles, features, targets, bool(classes), warnings)
    division = divide_rows(data.hold_outs, roles.markers, ownership)
    orders = {name: _by_client(ownership.order, rows, division.owners) for name, rows in division.parts.items()}
    every_row = np.concatenate(list(orders.values()))
    design = encode_features(features, roles, data, division.parts["train"], every_row, warnings)
    splits = _splits(design.matrix, targets, division, orders)
    clients = division.clients
    train = splits["train"]
    if idle := [name for name, size in zip(clients, train.sizes, strict=True) if not size]:
        warnings.append(Code.IDLE_CLIENTS(f"Clients with no training rows have no share: {_first_names(idle)}."))
    if classes and (unseen := np.setdiff1d(targets, train.targets)).size:
        names = _first_names([classes[int(code)] for code in unseen])
        warnings.append(Code.UNSEEN_CLASS(f"Classes that only held-out rows have cannot be learnt: {names}."))
    return Federation(
        clients=clients,
        held_out_clients=division.held_out_clients,
        train=train,
        validation=splits.get("validation"),
        test=splits.get("test"),
        shares=_shares(data, division, train.sizes),
        shares_by_size=data.shares == "size",
        feature_names=design.names,
        input_shape=design.input_shape,
        has_intercept=data.has_intercept,
        feature_mean=design.mean,
        feature_scale=design.scale,
        classes=classes,
        sha256=sha256,
        warnings=tuple(warnings),
        input_type=design.input_type,
        target_shape=given_shape(roles.target, data) or (),
        target_values=target_values,
    )


def _read_source(data: Data, content: Content | None) -> tuple[Table, str]:
    """The table and its checksum."""
    if data.file is not None:
        # It imports pyarrow, which a game without a file need not wait for.
        from mfgfl.data.tables.files import read_file

        content = read_content(data.file) if content is None else content
        return read_file(content, data.file.name, request_of(data)), sha256_of(content)
    if data.generator is not None:
        table = generate(data.generator, data)
    elif data.table is not None:
        table = read_memory(data.table, data.has_user_model)
    else:
        raise InputError(
            "[data] has no rows: give it a `file` or a `generator`. Files do not store a DataFrame or arrays, so "
            "for a loaded result pass the game again, as in compare(result, game=game)."
        )
    return table, fingerprint(table)


def _by_client(order: Integers, chosen: Mask, owners: Integers) -> Integers:
    """The `chosen` rows, sorted by client, and within a client as in `order`."""
    rows = order[chosen[order]]
    return rows[np.argsort(owners[rows], kind="stable")]


def _splits(matrix: Floats, targets: Floats, division: Division, orders: dict[str, Integers]) -> dict[str, Rows]:
    """The matrix has the rows of the `orders`, one after another."""
    pieces = np.split(matrix, np.cumsum([len(rows) for rows in orders.values()])[:-1])
    splits = {}
    for (name, rows), piece in zip(orders.items(), pieces, strict=True):
        client_count = len(division.clients) + (0 if name == "train" else len(division.held_out_clients))
        splits[name] = Rows.owned(piece, targets[rows], division.owners[rows], client_count)
    return splits


def _shares(data: Data, division: Division, sizes: Integers) -> Floats:
    clients = division.clients
    if isinstance(data.shares, str):
        weights = (sizes if data.shares == "size" else sizes > 0).astype(float)
        return weights / weights.sum()
    size_of = dict(zip(map(composed, clients), sizes.tolist(), strict=True))
    shares = {composed(name): share for name, share in data.shares.items()}
    if len(shares) < len(data.shares):
        raise InputError("data.shares: a client is named twice, in two Unicode forms that look alike.")
    for name in division.held_out_clients:
        shares.pop(composed(name), None)
    for name, share in shares.items():
        if name not in size_of:
            raise InputError(f"data.shares: there is no client '{name}'. {suggest(name, clients)}")
        if share and not size_of[name]:
            raise InputError(f"data.shares: '{name}' has no training rows, so its share can only be 0.")
    if unnamed := [name for name, size in size_of.items() if size and name not in shares]:
        raise InputError(f"data.shares: give every client a share, even if it is 0. It lacks {_first_names(unnamed)}.")
    weights = np.array([shares.get(name, 0.0) for name in size_of])
    if not weights.any():
        among = ", among the clients that are not held out" if division.held_out_clients else ""
        raise InputError(f"data.shares: at least one share must be positive{among}.")
    return weights / weights.sum()


def _first_names(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
