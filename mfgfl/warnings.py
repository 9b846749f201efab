"""Warnings as values: text for the reader, and a code for programs."""

import logging
from collections.abc import Iterable
from enum import StrEnum, auto
from typing import Any, Self


class Code(StrEnum):
    """The kinds of warning. Results store these names, so never change one. `Code.NAME(text)` makes a warning."""

    UNCODED = auto()
    """From a file that stores no codes, or a code of a later release."""

    # Settings
    DEFAULT_ENGINE = auto()
    IGNORED_SETTING = auto()
    ROUNDED_SETTING = auto()
    SIZE_COUNTS_TWICE = auto()
    LATE_FAULT = auto()
    WRONG_GRADIENT = auto()

    # Tables
    CONSTANT_FEATURE = auto()
    DROPPED_ROWS = auto()
    GUESSED_POSITIVE_CLASS = auto()
    GUESSED_TASK = auto()
    IDLE_CLIENTS = auto()
    INDEX_LEFT_OUT = auto()
    LABELS_AS_NUMBERS = auto()
    PERCENTAGES = auto()
    RECODED_TARGET = auto()
    ROW_NUMBER_AS_FEATURE = auto()
    SIMILAR_CLIENTS = auto()
    SKIPPED_FILE = auto()
    THOUSANDS_SEPARATOR = auto()
    TOP_CATEGORY = auto()
    TOTAL_AS_CLIENT = auto()
    UNSEEN_CLASS = auto()
    UNSEEN_LEVEL = auto()

    # The grid
    ACCURACY_NOT_MET = auto()
    NO_PRICE_OF_ANARCHY = auto()
    PILING_UP = auto()
    MASS_AT_EDGE = auto()
    COARSE_GRID = auto()
    COARSE_WINDOW = auto()
    LONG_STEPS = auto()
    APPROXIMATE_INTERACTION = auto()
    OTHER_GAME = auto()
    ASSUMED_NODES = auto()
    UNSTABLE_EQUILIBRIUM = auto()
    SEVERAL_EQUILIBRIA = auto()

    # Schedules
    SAMPLED_TOLERANCE = auto()
    LOCAL_OPTIMUM = auto()
    PLANNED_FOR_ALL = auto()
    STEP_ERROR = auto()
    NO_ERROR_ESTIMATE = auto()
    UNSETTLED_CLUSTERS = auto()
    STILL_IMPROVING = auto()
    NO_BETTER_PLAN = auto()
    NO_GRADIENT = auto()
    INTERRUPTED = auto()

    # Training
    LOW_PRECISION = auto()
    NO_FINITE_OPTIMUM = auto()
    RISK_ROSE = auto()
    LAST_ITERATE = auto()
    ADDED_RATE = auto()
    OTHER_ALGORITHM = auto()
    OTHER_STEPS = auto()
    OTHER_TABLE = auto()
    OTHER_COHORTS = auto()
    OTHER_PARTITION = auto()
    UNCERTAIN_OPTIMUM = auto()
    AT_THE_BOUND = auto()
    OVERFITS = auto()
    FEW_HELD_OUT_CLIENTS = auto()
    NOTHING_LEARNED = auto()

    # Privacy
    NOT_COVERED_BY_EPSILON = auto()
    NO_AMPLIFICATION = auto()
    LARGE_DELTA = auto()
    OTHER_PRIVACY = auto()

    # Forecasts
    FORECAST_BY_RUNS = auto()
    DIVERGES = auto()

    # Sweeps
    FAILED_RUNS = auto()
    MORE_WARNINGS = auto()
    UNEVEN_BUDGET = auto()
    PYTHON_WARNING = auto()
    """Raised by Python's `warnings` during a run, as by NumPy in a user's loss."""

    def __call__(self, text: str) -> "CodedWarning":
        return CodedWarning(self, text)


class CodedWarning(str):
    code: Code

    def __new__(cls, code: Code, text: str) -> Self:
        warning = super().__new__(cls, text)
        warning.code = code
        return warning

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, str(self))


def distinct(warnings: Iterable[str]) -> tuple[str, ...]:
    """A result and a run of its game often warn of the same."""
    return tuple(dict.fromkeys(warnings))


def log_warning(text: str) -> None:
    logging.getLogger("mfgfl").warning("Warning: %s", text)


def log_warnings(texts: tuple[str, ...]) -> None:
    for text in texts:
        log_warning(text)
