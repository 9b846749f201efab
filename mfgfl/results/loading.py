"""`load`: opening a result file."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from mfgfl.errors import InputError
from mfgfl.results.baselines import Baselines
from mfgfl.results.comparison import Comparison
from mfgfl.results.equilibrium import Equilibrium, ScheduleEquilibrium
from mfgfl.results.feedback import GridEquilibrium, SeparableEquilibrium
from mfgfl.results.forecast import Forecast
from mfgfl.results.hdf5 import BY_WEIGHT, reading_result
from mfgfl.results.joint_plan import JointPlan
from mfgfl.results.result import Origin, Result
from mfgfl.results.sweep import Sweep
from mfgfl.results.training_run import TrainingRun
from mfgfl.results.tuned import Tuned
from mfgfl.results.warning_codes import outdated_warnings

_OTHER_KINDS: tuple[type[Result], ...] = (TrainingRun, Baselines, Sweep, Forecast, Tuned)


def load(path: str | os.PathLike[str]) -> Any:
    """The result saved at `path`: an Equilibrium, Comparison, TrainingRun, Forecast, Baselines, Tuned or Sweep.

    Every number and text is checked against its checksum, and a damaged file raises InputError.
    """
    with reading_result(Path(path)) as file:
        origin = Origin(file.attrs["game"], file.attrs["data_sha256"])
        if Equilibrium.group_name in file:
            solved = _read_equilibrium(file, origin)
            return Comparison.read_beside(solved, file) if Comparison.group_name in file else solved
        for kind in _OTHER_KINDS:
            if kind.group_name in file:
                return kind.read_groups(file, origin)
    raise InputError(f"{path} holds no result.")


def _read_equilibrium(file: h5py.File, origin: Origin) -> Equilibrium:
    attributes = file[Equilibrium.group_name].attrs
    kind: type[Equilibrium]
    if attributes["engine"] == "grid":
        kind = SeparableEquilibrium if BY_WEIGHT in file else GridEquilibrium
    else:
        kind = JointPlan if "cohort" in attributes else ScheduleEquilibrium
    result = kind.read_groups(file, origin)
    return replace(result, warnings=result.warnings + outdated_warnings(file.attrs["mfgfl_version"], origin.game_text))


def load_rates(path: Path) -> Equilibrium | Tuned:
    result = load(path)
    return result if isinstance(result, Tuned) else _equilibrium_in(result, path)


def load_equilibrium(path: Path) -> Equilibrium:
    return _equilibrium_in(load(path), path)


def _equilibrium_in(result: Result, path: Path) -> Equilibrium:
    if not isinstance(result, Equilibrium | Comparison):
        raise InputError(f"{path} holds no equilibrium. Make one with `mfgfl solve GAME -o FILE.h5`.")
    return result.equilibrium if isinstance(result, Comparison) else result
