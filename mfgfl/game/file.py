"""Reading a game from its TOML file."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mfgfl.errors import InputError, suggest
from mfgfl.examples import example_paths
from mfgfl.game.game import Game
from mfgfl.game.overrides import apply_overrides
from mfgfl.game.section import TOO_DEEP
from mfgfl.text import read_text

_MOST_BYTES = 10e6
_PATH_HINT = " Write a Windows path with forward slashes, or in single quotes."
_NOT_GAMES = {
    **dict.fromkeys((".h5", ".hdf5"), "a result. Give the game file that it was solved from"),
    **dict.fromkeys((".csv", ".tsv", ".xlsx", ".parquet", ".gz"), "a table. Name it as data.file in a game file"),
}


def load_game(source: str | os.PathLike[str], settings: Mapping[str, Any] | None = None) -> Game:
    """Read a game file, or the built-in example of that name.

    `settings` changes keys as `--set` does. A `data.file` in the file is relative to the file, and one in
    `settings` to the working directory.

    >>> load_game("smooth", {"cost.effort": 0.5}).cost.effort
    0.5
    """
    path = _locate(source)
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"A game file may have up to {_MOST_BYTES / 1e6:g} MB. A table goes in its data.file.")
        keys = parse_game(read_text(path), path.parent)
        return Game(**_anchored(apply_overrides(keys, settings or {}), Path.cwd()))
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def parse_game(text: str, folder: Path) -> dict[str, Any]:
    try:
        return _anchored(tomllib.loads(text), folder)
    except tomllib.TOMLDecodeError as error:
        hint = _PATH_HINT * ("\\" in text)
        raise InputError(f"This is not valid TOML: {error}.{hint}") from None
    except RecursionError:
        raise InputError(TOO_DEEP) from None


def _locate(source: str | os.PathLike[str]) -> Path:
    path = Path(source)
    examples = example_paths()
    if str(source) in examples and not path.is_file():
        return examples[str(source)]
    if not path.exists():
        hint = "" if path.suffix else f" Nor is it a built-in example. {suggest(str(source), examples)}"
        hint += f" There is a {source}.txt." * Path(f"{source}.txt").is_file()
        raise InputError(f"There is no game file {source}.{hint}")
    if kind := _NOT_GAMES.get(path.suffix.lower()):
        raise InputError(f"A game file is needed here, and {source} is {kind}.")
    return path


def _anchored(keys: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The keys, with a `data.file` that is relative to `folder` made absolute."""
    data = keys.get("data")
    if isinstance(data, dict) and isinstance(data.get("file"), str):
        if min(data["file"], default=" ") < " ":
            raise InputError(f"data.file: a backslash made a control character in {data['file']!r}.{_PATH_HINT}")
        data["file"] = os.path.normpath(folder.resolve() / os.path.expanduser(data["file"]))  # noqa: PTH111
    return keys
