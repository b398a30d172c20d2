"""Keeps the old names of moved modules importable, since saved models and users' programs contain them."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "sb3_banana.analysis.models": "sb3_banana.agents.models",
    "sb3_banana.ddqn.lean": "sb3_banana.ddqn.policies",
}


class MovedModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])  # `import` returns what it finds here
