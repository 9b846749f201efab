"""Where each public name is defined."""

from mfgfl.comparing.compare import compare
from mfgfl.evaluating import evaluate
from mfgfl.game.data_settings import Data
from mfgfl.game.file import load_game
from mfgfl.game.game import Game
from mfgfl.game.losses import DoubleWell, Linear, Loss, Quadratic
from mfgfl.game.settings import Client, Control, Cost, Dynamics, Fault, Grid, Solver, Start
from mfgfl.game.training_settings import Training
from mfgfl.replaying.baselines import baselines
from mfgfl.replaying.export import export
from mfgfl.results.baselines import Baselines
from mfgfl.results.comparison import Comparison
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.loading import load
from mfgfl.results.sweep import Sweep
from mfgfl.results.training_run import TrainingRun
from mfgfl.solving import solve
from mfgfl.sweeping.sweep import sweep
from mfgfl.training.train import train
