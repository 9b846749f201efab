"""`tune`: its test loss beside Optuna's and from a wrong step, and the time of the whole command."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pyarrow import compute, csv

import mfgfl
from harness.commands import run_warm
from harness.environments import borrow_packages
from harness.options import Options
from harness.rows import Row, within
from harness.tuning_games import SMALL, UNLIKE_SCALES, tuning_game
from mfgfl.replay.fitting import prepared
from mfgfl.training.held_out import HeldOutRows, Losses
from mfgfl.training.trainer import Trainer

_WRONG_STEPS = (30, 1 / 30)
_PRIVACY = {"privacy": {"clip": 0.5, "noise_multiplier": 1.0, "delta": 1e-5}, "training.sampling": "poisson"}
_PILOT_STUDENTS = 600


def small_tables(options: Options) -> Iterator[Row]:
    for name in options.size(SMALL, SMALL[:1]):
        yield from _losses(name, options, options.size(_WRONG_STEPS, ()))


def insteval(options: Options) -> Iterator[Row]:
    yield from () if options.quick else _losses("insteval", options, _WRONG_STEPS)


def digits(options: Options) -> Iterator[Row]:
    yield from () if options.quick else _losses("digits", options, _WRONG_STEPS)


def commands(options: Options) -> Iterator[Row]:
    games = {name: (tuning_game(name, options), 30, 1) for name in options.size(SMALL, SMALL[:1])}
    if not options.quick:
        games["insteval"] = tuning_game("insteval", options), 180, 2
        games["insteval, private"] = tuning_game("insteval", options).updated(_PRIVACY), 300, 2
    for name, (game, *limits) in games.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "game.toml")
            path.write_text(game.to_toml(), encoding="utf-8")
            yield within(f"tune {name}", *run_warm("tune", path), *limits)


def private(options: Options) -> Iterator[Row]:
    """The gap from the best private contender with constants alone to the pooled fit, and what a pilot loses."""
    if options.quick:
        return
    game = tuning_game("insteval", options).updated(_PRIVACY)
    tuned = mfgfl.tune(game)
    baseline = min(loss for loss, kind in zip(tuned.test_loss, tuned.freedoms, strict=True) if kind == "constants")
    ours = tuned.test_loss[tuned.contenders.index(tuned.recommended)]
    pooled = _pooled_loss(game)
    closed = (baseline - ours) / (baseline - pooled)
    note = f"The pooled fit has {pooled:.4f}, and ε is {tuned.epsilon:.3g}."
    yield Row("Private InstEval", f"{ours:.4f}", "constants", f"{baseline:.4f}", closed, "≥ 0.1", closed >= 0.1, note)

    pilot, others = _pilot_and_others(game)
    from_pilot, from_all = (_test_losses(others, own).mean for own in (mfgfl.tune(pilot), tuned))
    ratio = from_pilot / from_all
    yield Row("Tuned on a pilot", f"{from_pilot:.4f}", "on all", f"{from_all:.4f}", ratio, "≤ 1.01", ratio <= 1.01)


def _losses(name: str, options: Options, wrong_steps: tuple[float, ...]) -> Iterator[Row]:
    borrow_packages("optuna")
    from peers.optuna_tuning import tuned_by_optuna

    game = tuning_game(name, options)
    mfgfl.train(game)  # To compile.
    started = time.process_time()
    tuned = mfgfl.tune(game)
    seconds = time.process_time() - started
    ours = _test_losses(game, tuned)
    yield _row(f"{name}: {tuned.recommended}", ours, "as given", _test_losses(game, None))
    settings, rates, trials = tuned_by_optuna(game, seconds)
    theirs = _test_losses(game.updated(settings), rates)
    yield _row(name, ours, f"Optuna, {trials} trials in {seconds:.0f} s", theirs, must_win=name in UNLIKE_SCALES)
    for factor in wrong_steps:
        other = game.updated({"training.step": factor * game.training.step})
        yield _row(f"{name}, step × {factor:.2g}", _test_losses(other, mfgfl.tune(other)), "its own step", ours)


def _row(work: str, ours: Losses, peer: str, theirs: Losses, must_win: bool = False) -> Row:
    """A win or a loss is a paired difference of over two standard errors."""
    gain = theirs.minus(ours)
    error = gain.error if np.isfinite(theirs.mean) else 0.0
    outcome = "wins" if gain.mean > 2 * error else "loses" if gain.mean < -2 * error else "ties"
    met = outcome == "wins" or (outcome == "ties" and not must_win)
    own = f"{ours.mean:.4f}, {outcome} ({gain.mean:+.2g} ± {error:.1g})"
    return Row(work, own, peer, f"{theirs.mean:.4f}", None, "wins" if must_win else "ties or wins", met)


def _test_losses(game: mfgfl.Game, schedule: object) -> Losses:
    """On seeds that no tuner has seen."""
    trainer, rates = prepared(game, schedule)
    runs = 100 if len(trainer.population.parameters) < 1000 else 20
    with np.errstate(all="ignore"):
        return _test_rows(trainer).losses(trainer.run_many(10**6 + np.arange(runs), rates)[:, -1])


def _test_rows(trainer: Trainer) -> HeldOutRows:
    return HeldOutRows(trainer, trainer.population.federation.test, trainer.game.data.test.by == "client")


def _pooled_loss(game: mfgfl.Game) -> float:
    trainer = Trainer(game)
    rows = trainer.population.federation.train
    weights = np.linalg.lstsq(rows.features.T @ rows.features, rows.features.T @ rows.targets)[0]
    return _test_rows(trainer).losses(weights[None]).mean


def _pilot_and_others(game: mfgfl.Game) -> tuple[mfgfl.Game, mfgfl.Game]:
    """The others keep the game's test students."""
    federation = Trainer(game).population.federation
    table = csv.read_csv(game.data.file)
    students = np.random.default_rng(0).choice(federation.clients, _PILOT_STUDENTS, replace=False).astype(int)
    in_pilot = compute.is_in(table["s"], compute.cast(students, table["s"].type))
    test = {"column": "s", "values": list(federation.held_out_clients), "by": "client"}
    fleet = len(federation.clients) - _PILOT_STUDENTS

    def on(rows: object, settings: dict[str, object]) -> mfgfl.Game:
        return game.updated({"data.file": None, "data.table": table.filter(rows).to_pydict(), **settings})

    pilot = on(in_pilot, {"data.test": None, "privacy.population": fleet})
    return pilot, on(compute.invert(in_pilot), {"data.test": test})
