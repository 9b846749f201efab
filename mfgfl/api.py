"""Where each public name is defined."""

from mfgfl.game.data_settings import Data
from mfgfl.game.file import load_game
from mfgfl.game.game import Game
from mfgfl.game.losses import DoubleWell, Linear, Loss, Quadratic
from mfgfl.game.settings import Client, Control, Cost, Dynamics, Fault, Grid, Solver, Start
from mfgfl.game.training_settings import Training
