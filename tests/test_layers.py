import ast
from collections import Counter
from pathlib import Path

import scalable_pot

PACKAGE = Path(scalable_pot.__file__).parent
LAYERS = """_numerics _stores _execute _data _costs _solvers _learning
            _job _results _pipeline _api _benchmark _report _estimator _cli"""
HEIGHT = {layer: height for height, layer in enumerate(LAYERS.split())}


def test_imports_point_one_way():
    upward = []
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("scalable_pot."):
                other = node.module.split(".")[1]
                if layer in HEIGHT and other != layer and HEIGHT.get(other, -1) >= HEIGHT[layer]:
                    upward.append(f"{path.relative_to(PACKAGE)} imports {node.module}")
    # The one exception: a result draws itself in a notebook, and loads the report only then.
    assert upward == ["_results/result.py imports scalable_pot._report"]


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py"))
    classes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    names = Counter(each.name.lstrip("_") for each in classes)
    assert [name for name, count in names.items() if count > 1] == []
