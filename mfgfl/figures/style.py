"""The look that all figures share, and writing them to a file."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from mfgfl.errors import InputError
from mfgfl.output import replacing, require_writable
from mfgfl_solvers.runtime.arrays import Floats

# Okabe and Ito's palette, which survives colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7A5195", "#666666")
_FORMATS = ("png", "pdf", "svg", "jpg", "jpeg", "tif", "tiff", "webp")
_LONGEST_LABEL = 28
# Beyond this, matplotlib overflows as it places ticks.
_LARGEST_DRAWN = 1e100


class _NotebookFigure(Figure):
    """Shows itself in a notebook without pyplot, whose figures stay in memory until closed."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


@contextmanager
def new_figure(width: float, height: float) -> Iterator[Figure]:
    """Draw inside this block, and pass every name of the user's through `label`."""
    with matplotlib.rc_context(
        {
            "text.parse_math": True,
            "text.usetex": False,
            "font.size": 9,
            "axes.titlesize": 10,
            "axes.titlelocation": "left",
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.prop_cycle": matplotlib.rcsetup.cycler(color=COLOURS),
            "legend.frameon": False,
        }
    ):
        figure = _NotebookFigure(figsize=(width, height), dpi=120, layout="constrained")
        FigureCanvasAgg(figure)
        yield figure


def label(name: str) -> str:
    """A user's name, shortened, and safe from being read as mathematics or hidden for its underscore."""
    name = " ".join(name.split())
    name = name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"
    return (" " + name if name.startswith("_") else name).replace("$", r"\$")


def drawable(values: Floats) -> Floats:
    return np.where(np.abs(values) < _LARGEST_DRAWN, values, np.nan)


def require_figure_path(path: Path) -> None:
    if path.suffix.lower().removeprefix(".") not in _FORMATS:
        raise InputError(f"Cannot write the figure {path}: end its name in .png, .pdf or .svg.")
    require_writable(path)


def save_figure(figure: Figure, path: Path) -> None:
    require_figure_path(path)
    # In SVG a name stays text, so the viewer can draw a script that matplotlib's font lacks.
    with replacing(path) as stream, warnings.catch_warnings(), matplotlib.rc_context({"svg.fonttype": "none"}):
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(stream, format=path.suffix.lower().removeprefix("."))
