"""pyproject.toml declares every package that the code imports."""

import ast
import re
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
tomllib = pytest.importorskip("tomllib")  # from Python 3.11 on


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported_packages():
    for path in (ROOT / "sb3_banana").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                yield from (name.partition(".")[0] for name in names)


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [item for name, items in project["optional-dependencies"].items() if name != "dev" for item in items]
    declared, homes = set(map(name_of, [project["name"], *project["dependencies"], *extras])), packages_distributions()
    imported = set(imported_packages()) - sys.stdlib_module_names
    assert {"torch", "yaml", "optuna"} < imported
    assert [name for name in imported if not declared & set(map(name_of, homes.get(name, [name])))] == []
