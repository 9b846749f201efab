"""From the [data] table to a federation."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from mfgfl.data.features import Feature, encode_features, read_features
from mfgfl.data.federation import Federation, Rows
from mfgfl.data.gaps import complete_rows
from mfgfl.data.generators import generate
from mfgfl.data.identifiers import refuse_rounded_ids
from mfgfl.data.roles import Roles, assign_roles, given_shape, request_of
from mfgfl.data.splitting import held_out_rows, natural_clients, order_by_content, partition_clients
from mfgfl.data.tables.content import Content, read_content, sha256_of
from mfgfl.data.tables.frames import fingerprint, read_memory
from mfgfl.data.tables.labels import read_labels
from mfgfl.data.tables.numbers import NumberReader
from mfgfl.data.tables.table import Table, name_key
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
        table, roles = kept, roles.moved(dict(zip(table.columns, kept.columns, strict=True)))
    refuse_rounded_ids(roles)
    numbers = NumberReader(table, data.decimal, warnings)
    is_categorical = roles.target in roles.categorical
    targets, classes, target_values = read_targets(roles.target, data, is_categorical, numbers, warnings)
    features = read_features(roles, numbers, warnings)
    if data.partition:
        order = order_by_content(_sort_keys(targets, features, roles), table.row_count)
        clients, dealt = partition_clients(data.partition, targets[order], bool(classes))
        owners = np.empty_like(dealt)
        owners[order] = dealt
    else:
        assert roles.client is not None
        order = np.arange(table.row_count)
        clients, owners = natural_clients(
            roles.client, table.clients if roles.client.name == table.client else (), warnings
        )
    is_test = held_out_rows(data.test, roles.test, owners, order)
    order = order[np.argsort((owners + len(clients) * is_test)[order], kind="stable")]
    design = encode_features(features, roles, data, ~is_test, order, warnings)

    def rows_in(part: slice) -> Rows:
        starts = np.concatenate([[0], np.cumsum(np.bincount(owners[order[part]], minlength=len(clients)))])
        return Rows(design.matrix[part], targets[order[part]], starts.astype(np.int64))

    train = rows_in(slice(np.count_nonzero(~is_test)))
    if idle := [name for name, size in zip(clients, train.sizes, strict=True) if not size]:
        warnings.append(Code.IDLE_CLIENTS(f"Clients with no training rows have no share: {_some(idle)}."))
    if classes and (untaught := np.setdiff1d(targets, train.targets)).size:
        names = _some([classes[int(code)] for code in untaught])
        warnings.append(Code.UNSEEN_CLASS(f"Classes that only test rows have cannot be learnt: {names}."))
    return Federation(
        clients=clients,
        train=train,
        test=rows_in(slice(len(train.targets), None)) if data.test else None,
        shares=_shares(data, clients, train.sizes),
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
    if data.file is not None:
        # It imports pyarrow, which a game without a file need not wait for.
        from mfgfl.data.tables.files import read_file

        content = read_content(data.file) if content is None else content
        with ThreadPoolExecutor(1) as beside:
            checksum = beside.submit(sha256_of, content)
            return read_file(content, data.file.name, request_of(data)), checksum.result()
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


def _sort_keys(targets: Floats, features: dict[str, Feature], roles: Roles) -> Iterator[Floats | Integers]:
    """All that tells one row from another. The features go by name, so that their order does not matter either."""
    for name in sorted(features, key=name_key):
        yield from features[name].values.reshape(len(targets), -1).T
    yield targets
    if roles.test:
        yield read_labels(roles.test)[1]


def _shares(data: Data, clients: tuple[str, ...], sizes: Integers) -> Floats:
    if isinstance(data.shares, str):
        weights = (sizes if data.shares == "size" else sizes > 0).astype(float)
        return weights / weights.sum()
    size_of = dict(zip(map(composed, clients), sizes.tolist(), strict=True))
    shares = {composed(name): share for name, share in data.shares.items()}
    if len(shares) < len(data.shares):
        raise InputError("data.shares: a client is named twice, in two Unicode forms that look alike.")
    for name, share in shares.items():
        if name not in size_of:
            raise InputError(f"data.shares: there is no client '{name}'. {suggest(name, clients)}")
        if share and not size_of[name]:
            raise InputError(f"data.shares: '{name}' has no training rows, so its share can only be 0.")
    if unnamed := [name for name, size in size_of.items() if size and name not in shares]:
        raise InputError(f"data.shares: give every client a share, even if it is 0. It lacks {_some(unnamed)}.")
    weights = np.array([shares.get(name, 0.0) for name in size_of])
    if not weights.any():
        raise InputError("data.shares: at least one share must be positive.")
    return weights / weights.sum()


def _some(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
