"""The shape of the package: one class for each algorithm, and imports that point one way."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

from stable_baselines3 import DQN

import sb3_banana
from sb3_banana import DoubleDQN, Rainbow

PACKAGE = Path(sb3_banana.__file__).parent
# From the top down. Below them all lie the modules that stand directly in the package.
TOOLS = ["__main__", "cli", "zoo", "analysis", "agents"]
LEARNER = ["entries", "rainbow", "ddqn", "recipe", "spaces", "storage", "fused"]
BANANA = ["unityagents", "envs", "rendering", "unity", "sim"]
LAYERS = TOOLS + LEARNER + BANANA
FILES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"  # the public names, which it imports on first use
}


def imports_of(module):
    """The package's modules that ``module`` imports anywhere, inside functions too, unless it only names a type."""
    tree = ast.parse(FILES[module].read_bytes())
    tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING:")]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                if name.startswith("sb3_banana."):
                    name = name.removeprefix("sb3_banana.")
                    yield from {name if name in FILES else name.rpartition(".")[0]} & FILES.keys() - {module}


def depth(module):
    folder = module.partition(".")[0]
    return len(LAYERS) if FILES[module].parent == PACKAGE and folder not in LAYERS else LAYERS.index(folder)


def test_imports_point_down_the_layers():
    assert "ddqn.targets" in set(imports_of("ddqn.ddqn"))
    assert [(m, imported) for m in FILES for imported in imports_of(m) if depth(imported) < depth(m)] == []


def test_the_two_halves_do_not_import_each_other():
    folders = {(m.partition(".")[0], imported.partition(".")[0]) for m in FILES for imported in imports_of(m)}
    assert [pair for pair in folders if set(pair) & set(LEARNER) and set(pair) & set(BANANA)] == []


def test_no_modules_import_each_other_in_a_circle():
    assert set(TopologicalSorter({module: set(imports_of(module)) for module in FILES}).static_order()) == FILES.keys()


def test_each_algorithm_is_one_class():
    assert DoubleDQN.__bases__ == (DQN,)
    assert Rainbow.__bases__ == (DoubleDQN,)


def test_the_package_neither_mocks_nor_walks_the_stack_nor_takes_an_untyped_model():
    forbidden = re.compile(r"unittest|walk_stack|currentframe|_getframe|\b(model|manager): Any\b")
    assert [module for module, path in FILES.items() if forbidden.search(path.read_text(encoding="utf-8"))] == []
