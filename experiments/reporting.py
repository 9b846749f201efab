"""What the experiments share: their options, tables and curves."""

import argparse
import io
import itertools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from mfgfl import Game

ROOT = Path(__file__).resolve().parents[1]


def options(description: str | None, seeds: int, reads_tables: bool = False) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--figures", type=Path, default=ROOT / "docs" / "figures", help="where the figure goes")
    parser.add_argument(
        "--quick", action="store_true", help="check the script on one seed and small sizes, and keep no figure"
    )
    if reads_tables:
        parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data", help="the tables' folder")
    logging.getLogger("mfgfl").setLevel(logging.ERROR)
    chosen = parser.parse_args()
    if chosen.quick:
        chosen.seeds, chosen.figures = 1, None
    return chosen


def synthetic_game(seed: int, training: dict, clients: int = 30, iid: bool = False) -> Game:
    """Softmax on Synthetic(1, 1) as generated, 10 clients a round. The seed draws the data too."""
    data = {
        "generator": {"kind": "synthetic", "clients": clients, "iid": iid, "seed": seed},
        "model": "softmax",
        "standardize": False,
        "test": {"fraction": 0.2},
    }
    return Game(
        data=data, training={"fraction": 10 / clients, "batch": 10, "precision": "float32", "seed": seed} | training
    )


def mean_and_error(by_seed: ArrayLike, digits: int) -> str:
    values = np.asarray(by_seed)
    error = values.std(ddof=1) / np.sqrt(values.size) if values.size > 1 else 0.0
    return f"{values.mean():z.{digits}f}" + f" ± {error:.{digits}f}" * bool(round(error, digits))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for cells in itertools.chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, cells)), "|")


def draw_band(axes: Axes, x: ArrayLike, by_seed: ArrayLike, label: str) -> None:
    """The mean over the seeds, and its standard error."""
    values = np.asarray(by_seed)
    mean, error = values.mean(axis=0), values.std(axis=0) / np.sqrt(max(len(values) - 1, 1))
    (line,) = axes.plot(x, mean, label=label, linewidth=1.2)
    axes.fill_between(x, mean - error, mean + error, color=line.get_color(), alpha=0.2, linewidth=0)


def save(figure: Figure, folder: Path | None, name: str, dpi: int = 90) -> None:
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / f"{name}.png" if folder else io.BytesIO(), dpi=dpi)
