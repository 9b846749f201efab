"""The look that all figures share, and writing them to a file."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure, SubFigure
from matplotlib.rcsetup import cycler
from matplotlib.transforms import ScaledTranslation

from mfgfl.errors import InputError
from mfgfl.figures.choices import Size
from mfgfl.output import replacing, require_writable
from mfgfl_solvers.runtime.arrays import Floats, Integers

# Okabe and Ito's palette, which survives colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7A5195", "#666666")
_FORMATS = ("png", "pdf", "svg", "jpg", "jpeg", "tif", "tiff", "webp")
_LONGEST_LABEL = 28
_POINTS = 9
_LEAST_POINTS = 6
_ROUNDING = 1e-9
# Beyond this, matplotlib overflows as it places ticks.
_LARGEST_DRAWN = 1e100


class _NotebookFigure(Figure):
    """Shows itself in a notebook without pyplot, whose figures stay in memory until closed."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


@contextmanager
def new_figure(width: float, height: float, chosen: Size | None = None) -> Iterator[Figure]:
    """Draw inside this block, and pass every name of the user's through `label`. `chosen` overrules the size."""
    size = chosen or (width, height)
    # Text keeps its size on the page until the panels have lost a quarter of theirs.
    points = float(np.clip(_POINTS * min(size[0] / width, size[1] / height) / 0.75, _LEAST_POINTS, _POINTS))
    with matplotlib.rc_context(
        {
            "text.parse_math": True,
            "text.usetex": False,
            "font.size": points,
            "axes.titlesize": 1.1 * points,
            "legend.fontsize": 0.9 * points,
            "axes.titlelocation": "left",
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.prop_cycle": cycler(color=COLOURS),
            "legend.frameon": False,
        }
    ):
        figure = _NotebookFigure(figsize=size, dpi=120, layout="constrained")
        FigureCanvasAgg(figure)
        yield figure


def label(name: str) -> str:
    """A user's name, shortened, and safe from being read as mathematics or hidden for its underscore."""
    name = " ".join(name.split())
    name = name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"
    return (" " + name if name.startswith("_") else name).replace("$", r"\$")


def heading(figure: SubFigure, text: str) -> None:
    figure.suptitle(text, x=0.01, ha="left", fontsize=matplotlib.rcParams["axes.titlesize"], wrap=True)


def legend_below(axes: Axes, columns: int) -> None:
    """Under the axis's label, where it can hide no curve."""
    drop = ScaledTranslation(0, -3.3 * matplotlib.rcParams["font.size"] / 72, axes.figure.dpi_scale_trans)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=axes.transAxes + drop, ncols=columns)


def colour_scale(values: Floats) -> Normalize:
    low, high = values.min(), values.max()
    return Normalize(low - 1 - abs(low), high + 1 + abs(high)) if _is_constant(values) else Normalize(low, high)


def colour_bar(image: ScalarMappable, beside: Sequence[Axes], name: str, values: Floats) -> None:
    """For a `colour_scale` of the same values. A fixed rate gets one tick, since no other is possible."""
    ticks = [values.min()] if _is_constant(values) else None
    beside[0].figure.colorbar(image, ax=beside, label=name, ticks=ticks, pad=0.02)


def _is_constant(values: Floats) -> bool:
    return bool(np.ptp(values) <= _ROUNDING * np.abs(values).max())


def drawable(values: Floats) -> Floats:
    """The values, with NaN in place of those too large to draw."""
    return np.where(np.abs(values) < _LARGEST_DRAWN, values, np.nan)


def measured_rounds(risk: Floats) -> Integers:
    """The rounds that were scored. A line through the NaN of the others would not be drawn at all."""
    return np.flatnonzero(~np.isnan(risk))


def needs_log_scale(values: Floats) -> bool:
    """Whether the values are positive, and the largest is over twenty times the least."""
    return bool(values.size and 0 < 20 * np.nanmin(values) < np.nanmax(values))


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
