"""Acts on two imports: it registers sb3-banana with ``rl_zoo3``, and offers ``unityagents`` where that is missing.

A ``.pth`` file imports this module into every Python process, so until then it loads nothing but ``os`` and ``sys``,
which Python has already loaded. ``SB3_BANANA_NO_HOOK=1`` switches it off.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class Finder:
    """Leaves the search to the finders that follow it, and then looks at what they have found."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name not in ("rl_zoo3", "unityagents"):
            return None
        later = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec"))
        specs = (finder.find_spec(name, None) for finder in later)
        # A folder without an __init__.py has no loader, and is no package.
        spec = next((spec for spec in specs if spec is not None and spec.loader is not None), None)
        if spec is not None:
            return register_after_loading(spec) if name == "rl_zoo3" else spec
        if name == "unityagents":
            from importlib.machinery import ModuleSpec

            return ModuleSpec(name, CourseClientLoader())  # type: ignore[arg-type]
        return None


class CourseClientLoader:
    """Makes ``unityagents`` and its submodules second names for ours, so that there is one copy of each class."""

    def create_module(self, spec: "ModuleSpec") -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        from importlib import import_module

        for name in ("unityagents", "unityagents.brain", "unityagents.environment", "unityagents.exception"):
            sys.modules[name] = import_module(f"sb3_banana.{name}")  # `import` returns what it finds here


def register_after_loading(zoo: "ModuleSpec") -> "ModuleSpec":
    """Zoo has no plugin mechanism, so the registration has to follow its import."""
    assert zoo.loader is not None
    load = zoo.loader.exec_module

    def load_and_register(module: "ModuleType") -> None:
        load(module)
        if module.__name__ == zoo.name:  # a zip importer serves other modules with the same loader
            register()

    zoo.loader.exec_module = load_and_register  # type: ignore[method-assign]
    return zoo


def register() -> None:
    try:
        from sb3_banana import register_with_zoo

        register_with_zoo()
    except Exception as error:  # someone else's use of Zoo must go on working
        import warnings

        warnings.warn(f"sb3-banana could not register with RL Zoo: {error!r}", stacklevel=1)


if os.environ.get("SB3_BANANA_NO_HOOK", "0") in ("", "0"):
    sys.meta_path.insert(0, Finder())
