"""`load`: opening a result file."""

import os
from pathlib import Path
from typing import Any

from mfgfl.errors import InputError
from mfgfl.results.baselines import Baselines
from mfgfl.results.comparison import Comparison
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.forecast import Forecast
from mfgfl.results.hdf5 import reading_result
from mfgfl.results.result import Origin, Result
from mfgfl.results.sweep import Sweep
from mfgfl.results.training_run import TrainingRun

# A comparison's file holds an equilibrium too, so it comes first.
_KINDS: tuple[type[Result], ...] = (Comparison, Equilibrium, TrainingRun, Baselines, Sweep, Forecast)


def load(path: str | os.PathLike[str]) -> Any:
    """The result that was saved at `path`: an Equilibrium, Comparison, TrainingRun, Forecast, Baselines or Sweep.

    Every number and text is checked against its checksum, and a damaged file raises InputError.
    """
    with reading_result(Path(path)) as file:
        origin = Origin(file.attrs["game"], file.attrs["data_sha256"])
        for kind in _KINDS:
            if kind.group_name in file:
                return kind.read_groups(file, origin)
    raise InputError(f"{path} holds no result.")


def load_equilibrium(path: Path) -> Equilibrium:
    result = load(path)
    if not isinstance(result, Equilibrium | Comparison):
        raise InputError(f"{path} holds no equilibrium. Make one with `mfgfl solve GAME -o FILE.h5`.")
    return result.equilibrium if isinstance(result, Comparison) else result
