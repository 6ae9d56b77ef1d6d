"""Imports run one way inside `_core`. The import linter cannot read Cython, so this does."""

import re
from pathlib import Path

CORE = Path(__file__).parents[1] / "thsub_engine" / "_core"
# A module or folder may import only itself and those of earlier layers.
LAYERS = [
    {"errors", "types"},
    {"limits", "util"},
    {"table", "pareto"},
    {"store", "csv"},
    {"window", "intervals", "matching"},
    {"operators"},
    {"routing"},
    {"output"},
    {"rejection"},
    {"pipeline"},
    {"answers", "snapshot", "inspection", "invariants", "group_rows", "scan", "cluster", "__init__"},
    {"journal", "placement", "shrinking"},
]
LAYER_OF = {name: number for number, names in enumerate(LAYERS) for name in names}
IMPORT = re.compile(r"^\s*from thsub_engine(\S*) c?import \(?\s*(\w+)", re.MULTILINE)


def test_the_core_imports_only_its_earlier_layers():
    edges = set()
    for path in CORE.rglob("*.p[xy]*"):
        if path.suffix in (".py", ".pyx", ".pxd"):
            importer = path.relative_to(CORE).parts[0].partition(".")[0]
            for module, first_name in IMPORT.findall(path.read_text(encoding="utf-8")):
                package, imported, *_ = f"{module}.{first_name}.".split(".")[1:]
                assert package == "_core", f"{path} imports from outside the core"
                edges.add((importer, imported))
    assert ("pipeline", "store") in edges
    assert [(a, b) for a, b in sorted(edges) if a != b and LAYER_OF[b] >= LAYER_OF[a]] == []
