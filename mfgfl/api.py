"""Where each public name is defined."""

from mfgfl.game.data_settings import Data
from mfgfl.game.file import load_game
from mfgfl.game.game import Game
from mfgfl.game.losses import DoubleWell, Linear, Loss, Quadratic
from mfgfl.game.settings import Client, Control, Cost, Dynamics, Fault, Grid, Solver, Start
from mfgfl.game.training_settings import Privacy, Training
from mfgfl.results.baselines import Baselines
from mfgfl.results.comparison import Comparison
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.forecast import Forecast
from mfgfl.results.loading import load
from mfgfl.results.sweep import Sweep
from mfgfl.results.training_run import TrainingRun
from mfgfl.results.tuned import Tuned
from mfgfl.verbs.baselines.baselines import baselines
from mfgfl.verbs.compare.compare import compare
from mfgfl.verbs.evaluate import evaluate
from mfgfl.verbs.export.export import export
from mfgfl.verbs.forecast.forecast import forecast
from mfgfl.verbs.solve import equilibria, solve
from mfgfl.verbs.sweep.sweep import sweep
from mfgfl.verbs.train import train
from mfgfl.verbs.tune.tune import tune
