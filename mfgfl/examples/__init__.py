"""Built-in games. The first line of each file is its description."""

from pathlib import Path


def example_paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
