"""Which figure each kind of result gets."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from mfgfl.figures.baselines import draw_baselines
from mfgfl.figures.choices import FigureChoices
from mfgfl.figures.forecast import draw_forecast
from mfgfl.figures.layout import draw_equilibrium
from mfgfl.figures.ranking import draw_ranking
from mfgfl.figures.sweep import draw_sweep
from mfgfl.figures.training import draw_training
from mfgfl.figures.tuned import draw_tuned
from mfgfl.results.baselines import Baselines
from mfgfl.results.comparison import Comparison
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.forecast import Forecast
from mfgfl.results.ranking import Ranking
from mfgfl.results.sweep import Sweep, overview_of
from mfgfl.results.training_run import TrainingRun
from mfgfl.results.tuned import Tuned


def draw(result: object, kind: str, size: Sequence[float] | None, weights: str | Sequence[str] | None) -> Figure:
    choices = FigureChoices.checked(kind, size, weights)
    match result:
        case Equilibrium():
            return draw_equilibrium(result, None, choices)
        case Comparison():
            return draw_equilibrium(result.equilibrium, result, choices)
        case TrainingRun():
            return draw_training(result, choices)
        case Forecast():
            return draw_forecast(result, choices)
        case Baselines():
            return draw_baselines(result, choices)
        case Tuned():
            return draw_tuned(result, choices)
        case Sweep():
            shown = overview_of(result) if kind == "overview" else [kind]
            return draw_ranking(shown, choices) if isinstance(shown, Ranking) else draw_sweep(result, shown, choices)
    raise TypeError(f"There is no figure of a {type(result).__name__}.")
