"""From the [data] table to a federation."""

import numpy as np

from mfgfl.data.features import encode_features
from mfgfl.data.federation import Federation, Rows
from mfgfl.data.gaps import complete_rows
from mfgfl.data.generators import generate
from mfgfl.data.roles import assign_roles, named_columns
from mfgfl.data.splitting import held_out_rows, natural_clients, partition_clients
from mfgfl.data.tables.files import read_file
from mfgfl.data.tables.frames import fingerprint, read_memory
from mfgfl.data.tables.numbers import NumberReader
from mfgfl.data.tables.table import Mask, Table
from mfgfl.data.targets import read_targets
from mfgfl.errors import InputError, suggest
from mfgfl.game.data_settings import Data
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


def read_federation(data: Data, content: bytes | None = None) -> Federation:
    """Read, check, split and encode the rows that `data` describes. `content` stands in for its file's bytes."""
    if data.has_user_model and isinstance(data.model, str):
        raise InputError(
            f'data.model: "{data.model}" stands for a model from Python, which files do not store. Pass the game '
            "again, as in train(game, result) or compare(result, game=game)."
        )
    warnings: list[str] = []
    table, sha256 = _read_source(data, content)
    roles = assign_roles(table, data, warnings)
    complete = complete_rows(table, roles, data.missing == "drop", warnings)
    if not complete.all():
        kept = table.keeping(complete)
        table, roles = kept, roles.moved(dict(zip(table.columns, kept.columns, strict=True)))
    numbers = NumberReader(table, data.decimal, warnings)
    targets, classes = read_targets(roles.target, data, roles.target in roles.categorical, numbers, warnings)
    if data.partition:
        clients, owners = partition_clients(data.partition, targets, bool(classes))
    else:
        assert roles.client is not None
        clients, owners = natural_clients(
            roles.client, table.clients if roles.client.name == table.client else (), warnings
        )
    is_test = held_out_rows(data.test, roles.test, owners)
    design = encode_features(roles, data, ~is_test, numbers, warnings)

    def sorted_rows(chosen: Mask) -> Rows:
        order = np.flatnonzero(chosen)[np.argsort(owners[chosen], kind="stable")]
        starts = np.concatenate([[0], np.cumsum(np.bincount(owners[chosen], minlength=len(clients)))])
        return Rows(np.ascontiguousarray(design.matrix[order]), targets[order], starts.astype(np.int64))

    train = sorted_rows(~is_test)
    if idle := [name for name, size in zip(clients, train.sizes, strict=True) if not size]:
        warnings.append(f"Clients with no training rows have no share: {_some(idle)}.")
    if classes and (untaught := np.setdiff1d(targets, train.targets)).size:
        warnings.append(
            f"Classes that only test rows have cannot be learnt: {_some([classes[int(code)] for code in untaught])}."
        )
    return Federation(
        clients=clients,
        train=train,
        test=sorted_rows(is_test) if data.test else None,
        shares=_shares(data, clients, train.sizes),
        feature_names=design.names,
        input_shape=design.input_shape,
        has_intercept=data.has_intercept,
        feature_mean=design.mean,
        feature_scale=design.scale,
        classes=classes,
        sha256=sha256,
        warnings=tuple(warnings),
    )


def _read_source(data: Data, content: bytes | None) -> tuple[Table, str]:
    if data.file is not None:
        return read_file(data.file, named_columns(data), data.encoding, data.sheet, content)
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


def _shares(data: Data, clients: tuple[str, ...], sizes: Integers) -> Floats:
    if isinstance(data.shares, str):
        weights = (sizes if data.shares == "size" else sizes > 0).astype(float)
        return weights / weights.sum()
    size_of = dict(zip(clients, sizes.tolist(), strict=True))
    for name, share in data.shares.items():
        if name not in size_of:
            raise InputError(f"data.shares: there is no client '{name}'. {suggest(name, clients)}")
        if share and not size_of[name]:
            raise InputError(f"data.shares: '{name}' has no training rows, so its share can only be 0.")
    if unnamed := [name for name in clients if size_of[name] and name not in data.shares]:
        raise InputError(f"data.shares: give every client a share, even if it is 0. It lacks {_some(unnamed)}.")
    weights = np.array([data.shares.get(name, 0.0) for name in clients])
    if not weights.any():
        raise InputError("data.shares: at least one share must be positive.")
    return weights / weights.sum()


def _some(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
