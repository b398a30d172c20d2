"""Registers sb3-banana with RL Zoo, which has no plugin mechanism, at the moment that Zoo is imported.

A ``.pth`` file imports this module into every Python process, so until then it loads nothing but ``os`` and ``sys``,
which Python has already loaded. ``SB3_BANANA_NO_HOOK=1`` switches it off.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class ZooFinder:
    """Finds ``rl_zoo3`` with the other finders, and follows its loading with the registration."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "rl_zoo3":
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, ZooFinder))
        spec = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
        if spec is None or spec.loader is None:
            return spec
        load = spec.loader.exec_module

        def load_and_register(module: "ModuleType") -> None:
            load(module)
            if module.__name__ == name:  # a zip importer serves other modules with the same loader
                register()

        spec.loader.exec_module = load_and_register  # type: ignore[method-assign]
        return spec


def register() -> None:
    try:
        from sb3_banana import register_with_zoo

        register_with_zoo()
    except Exception as error:  # a guest must not break someone else's use of Zoo
        import warnings

        warnings.warn(f"sb3-banana could not register with RL Zoo: {error!r}", stacklevel=1)


if os.environ.get("SB3_BANANA_NO_HOOK", "0") in ("", "0"):
    sys.meta_path.insert(0, ZooFinder())
