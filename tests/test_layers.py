import ast
from pathlib import Path

import scalable_pot

PACKAGE = Path(scalable_pot.__file__).parent
HEIGHT = {"_cli": 5, "_estimator": 4, "_report": 4, "_api": 3, "_methods": 2}
HEIGHT |= dict.fromkeys(["_coordinator", "_storage", "_numerics"], 1)


def test_imports_point_one_way():
    upward = []
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("scalable_pot."):
                other = node.module.split(".")[1]
                if layer in HEIGHT and other != layer and HEIGHT.get(other, 0) >= HEIGHT[layer]:
                    upward.append(f"{path.relative_to(PACKAGE)} imports {node.module}")
    # The one exception: a result draws itself in a notebook, and loads the report only then.
    assert upward == ["_api/result.py imports scalable_pot._report"]
