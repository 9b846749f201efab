"""All that a worker needs for any run of a sweep."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mfgfl.data.federation import Federation
from mfgfl.data.loading import LoadedData, read_federation
from mfgfl.data.tables.content import Content, read_content
from mfgfl.game.data_settings import Data
from mfgfl.game.game import Game

Position = tuple[int, ...]
"""A run's place along each swept key."""


@dataclass
class Job:
    game: Game
    axes: dict[str, list[Any]]
    verb: str
    options: dict[str, Any]
    schedule: Any = None
    files: dict[Path, Content] = field(default_factory=dict)
    """The content of every `data.file`, read once: workers may have no such disk, and a file may change."""
    _latest: tuple[str, Data, Federation] | None = None

    def game_at(self, position: Position) -> Game:
        settings = [(key, values[index]) for (key, values), index in zip(self.axes.items(), position, strict=True)]
        # A whole table goes in before the keys inside it, which it would otherwise erase.
        return self.game.updated(dict(sorted(settings, key=lambda setting: setting[0].count("."))))

    def loaded(self, game: Game) -> Game:
        """The game with its table already read, so that running it opens no file."""
        return game.updated({"data": LoadedData.of(game.data, self.federation(game.data))}) if game.data else game

    def federation(self, data: Data) -> Federation:
        """Reading a table can take longer than a run, so the latest is kept."""
        settings = repr([item for item in data if item[0] != "table"])
        if not (self._latest and self._latest[0] == settings and self._latest[1].table is data.table):
            self._latest = settings, data, read_federation(data, self.content(data.file) if data.file else None)
        return self._latest[2]

    def content(self, path: Path) -> Content:
        if path not in self.files:
            self.files[path] = read_content(path.expanduser())
        return self.files[path]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_latest": None}
