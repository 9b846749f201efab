"""Tables that need no file."""

from dataclasses import replace

import numpy as np

from mfgfl.data.size_limits import require_numbers_fit
from mfgfl.data.tables.frames import read_arrays
from mfgfl.data.tables.table import Table
from mfgfl.errors import InputError
from mfgfl.game.data_settings import Clinics, Data, Synthetic
from mfgfl_solvers.runtime.arrays import Floats

_REMEDY = "Ask for fewer clients, rows or features."
# The mean of ⌊LogNormal(4, 2)⌋ + 50.
_MEAN_SYNTHETIC_ROWS = 453


def generate(generator: Synthetic | Clinics, data: Data) -> Table:
    is_numeric = data.known_task == "regression"
    if isinstance(generator, Clinics):
        return _clinics(generator, is_numeric)
    if is_numeric or (data.model == "logistic" and generator.classes != 2):
        raise InputError(
            f'data.model: the synthetic generator makes {generator.classes} classes. Set model = "softmax" or "mlp".'
        )
    return _synthetic(generator)


def _synthetic(settings: Synthetic) -> Table:
    width = settings.features
    classes = settings.classes
    require_numbers_fit("data.generator", settings.clients * _MEAN_SYNTHETIC_ROWS, width + classes, _REMEDY)
    require_numbers_fit("data.generator's model", width + 1, classes, "Ask for fewer features or classes.")
    random = np.random.default_rng(settings.seed)
    sizes = (random.lognormal(4, 2, settings.clients).astype(np.int64) + 50).tolist()
    require_numbers_fit("data.generator", sum(sizes), width + classes, _REMEDY)
    deviations = np.arange(1, width + 1) ** -0.6
    model = random.normal(size=(width + 1, classes))
    centre = np.zeros(width)
    features = []
    targets = []
    for size in sizes:
        if not settings.iid:
            model = random.normal(random.normal(0, settings.alpha), 1, (width + 1, classes))
            centre = random.normal(random.normal(0, settings.beta), 1, width)
        features.append(random.normal(centre, deviations, (size, width)))
        targets.append(np.argmax(model[0] + features[-1] @ model[1:], axis=1))
    return _table("client", features, targets, classes)


def _clinics(settings: Clinics, is_numeric: bool) -> Table:
    count = settings.clients
    width = settings.features
    spread = settings.heterogeneity
    require_numbers_fit("data.generator", count * settings.rows, width + 2, _REMEDY)
    random = np.random.default_rng(settings.seed)
    # Clinics differ by design and not by luck, so that no seed makes them alike.
    positions = np.linspace(-1, 1, count) if count > 1 else np.zeros(1)
    sizes = settings.rows - np.trunc(positions * settings.rows / 2).astype(np.int64)
    tilts = random.permuted(np.tile(positions, (width, 1)), axis=1).T
    features = []
    targets = []
    for size, position, tilt in zip(sizes, positions, tilts, strict=True):
        rows = random.normal(spread * position / 2, 1, (size, width))
        signal = spread * position + rows @ (1 + spread * tilt / 2) / np.sqrt(width)
        features.append(rows)
        targets.append(signal + random.normal(size=size) if is_numeric else 1.0 * (signal > random.logistic(size=size)))
    return _table("clinic", features, targets, 0 if is_numeric else 2)


def _table(client: str, features: list[Floats], targets: list[Floats], classes: int) -> Table:
    names = np.array([f"{client}{number}" for number in range(1, len(features) + 1)], dtype=object)
    columns = {
        client: np.repeat(names, list(map(len, targets))),
        **{f"x{number}": values for number, values in enumerate(np.concatenate(features).T, 1)},
        "y": np.concatenate(targets),
    }
    table = read_arrays(columns, "the generated table")
    return replace(table, client=client, target="y", classes=tuple(map(str, range(classes))))
