"""Print the oldest version of each dependency that pyproject.toml allows, as constraints for pip."""

import re
import tomllib
from pathlib import Path


def lowest_versions(requirements: list[str]) -> list[str]:
    pins = []
    for requirement in requirements:
        bound = re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement)
        if not bound:
            raise ValueError(f"'{requirement}' should begin with its lower bound, as in numpy>=2.0.")
        pins.append("==".join(bound.groups()))
    return pins


if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    print(*lowest_versions(project["dependencies"]), sep="\n")
