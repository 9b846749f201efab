"""What a game tells the reader of its file."""

from dataclasses import dataclass

from mfgfl.data.tables.table import name_key


@dataclass(frozen=True)
class Request:
    wanted: tuple[str, ...] = ()
    """The columns that the game names."""
    labels: tuple[str, ...] = ()
    """Those of them that may hold names or classes, in which 007 is not 7."""
    uses_all: bool = True
    """Whether the other columns are features."""
    has_client: bool = False
    """Whether one of `wanted` is the client."""
    columns: tuple[str, ...] = ()
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    def wants(self, name: str) -> bool:
        return name_key(name) in map(name_key, self.wanted)

    def holds_labels(self, name: str) -> bool:
        return name_key(name) in map(name_key, self.labels)
