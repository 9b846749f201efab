"""Power laws: fitting, drawing and printing them."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from experiments.reporting import print_table, save
from mfgfl.figures.style import new_figure


def report_slopes(
    folder: Path | None,
    name: str,
    title: str,
    variable: str,
    x: ArrayLike,
    series: dict[str, ArrayLike],
    fit_from: int = 0,
) -> None:
    x = np.asarray(x)
    fits = {label: np.polyfit(np.log(x)[fit_from:], np.log(values)[fit_from:], 1) for label, values in series.items()}
    with new_figure(4.8, 3.3) as figure:
        axes = figure.subplots()
        for label, values in series.items():
            (dots,) = axes.loglog(x, values, "o", label=f"{label}: slope {fits[label][0]:.2f}")
            axes.loglog(x, np.exp(np.polyval(fits[label], np.log(x))), color=dots.get_color(), linewidth=1)
        axes.set(title=title, xlabel=variable)
        axes.set_xticks(x, [f"{value:.5g}" for value in x])
        axes.set_xticks([], minor=True)
        axes.legend()
    save(figure, folder, f"limit-{name}")
    rows = [
        [label, *(f"{value:.2g}" for value in np.ravel(values)), f"{fits[label][0]:.2f}"]
        for label, values in series.items()
    ]
    print_table([variable, *(f"{value:g}" for value in x), "Slope"], rows)
