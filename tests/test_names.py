import ast
from collections import defaultdict
from pathlib import Path

import mfgfl
import mfgfl_solvers


def test_no_public_class_name_is_defined_twice():
    files = defaultdict(list)
    for package in (mfgfl, mfgfl_solvers):
        for path in Path(package.__file__).parent.rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    files[node.name].append(str(path))
    assert {"Game", "Lattice"} <= files.keys()
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
