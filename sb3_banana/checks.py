"""Checks of settings. Each returns the value in its proper type, or raises an error that says what is allowed."""

import difflib
import inspect
import math
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn, TypeVar

import numpy as np

T = TypeVar("T")

# Our algorithms, by Zoo's --algo. They are named and not imported, since importing them loads torch.
ALGORITHMS = {"ddqn": "sb3_banana.ddqn.DoubleDQN", "rainbow": "sb3_banana.rainbow.Rainbow"}
IMPORT_ADVICE = "If the module is yours, run the command from its folder, or add that folder to PYTHONPATH."


def refuse(name: str, value: object, allowed: str) -> NoReturn:
    raise ValueError(f"{name} must be {allowed}, not {value!r}.")


def refuse_unknown(name: object, known: Collection[str], owner: str) -> None:
    """Raise an error unless ``name`` is one of the settings that ``owner`` knows. It offers the nearest, or all."""
    if name not in known:
        public = sorted(setting for setting in known if not setting.startswith("_"))
        close = difflib.get_close_matches(str(name), public, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It has: {', '.join(public)}."
        raise ValueError(f"{owner} has no setting {name!r}. {hint}")


def arguments_of(cls: type) -> dict[str, Any]:
    """The default of each argument that the constructor of ``cls`` takes or hands on, or None where it has none."""
    parameters = (item for base in reversed(cls.__mro__) for item in inspect.signature(base).parameters.values())
    named = (item for item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD))
    return {item.name: None if item.default is item.empty else item.default for item in named}


def import_by_name(setting: str, name: object, trust: bool = True) -> Any:
    """What ``"module.name"`` stands for. The module may be in the current folder, which commands do not search.

    :param trust: False for a name from someone else's file. Its module must be installed or imported already, because
        importing runs a module, and one in the current folder may have come with that file.
    """
    # Importing a package's __main__ would run it as a program.
    if not isinstance(name, str) or "." not in name.replace(":", ".") or ".__main__" in name:
        refuse(setting, name, "a module and a class in it, such as my_variant.MyDQN for my_variant.py")
    try:
        with searching(own_folders=trust):
            return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        flag = f"--gym-packages {name.rpartition(':' if ':' in name else '.')[0]}"
        untrusted = f"A file may name only installed modules. If you trust it, add {flag}, or import it in Python."
        advice = untrusted if isinstance(error, ImportError) and not trust else import_advice(error)
        raise ValueError(f"The {setting} {name} cannot be imported ({error}). {advice}") from error


@contextmanager
def searching(own_folders: bool) -> Iterator[None]:
    """Let imports find modules in the current folder, or else keep them out of it and of the script's folder."""
    if own_folders and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # for good, since an environment's workers import from there too
    main, before = sys.modules["__main__"], list(sys.path)
    script = "" if getattr(main, "__spec__", None) else getattr(main, "__file__", "")  # `python -m` runs no script
    hidden = () if own_folders else (Path.cwd().resolve(), Path(script).parent.resolve())
    sys.path[:] = [folder for folder in before if Path(folder).resolve() not in hidden]
    try:
        yield
    finally:
        sys.path[:] = before + [folder for folder in sys.path if folder not in before]


def import_advice(error: BaseException) -> str:
    """How to get the module that a saved file needs. The agents that Zoo has published need the old gym."""
    if isinstance(error, ImportError) and str(error.name).partition(".")[0] == "gym":
        return "It was saved with the old gym, which SB3 reads through shimmy. Run: pip install gym shimmy"
    return IMPORT_ADVICE


def class_by_name(setting: str, name: object, base: type[T], trust: bool = True) -> type[T]:
    """The subclass of ``base`` that is given, or that ``"module.Class"`` names. So nothing else gets called."""
    found = name if isinstance(name, type) else import_by_name(setting, name, trust)
    if not (isinstance(found, type) and issubclass(found, base)):
        refuse(f"The {setting}", name, f"a subclass of {base.__name__}")
    return found


def algorithms() -> dict[str, Any]:
    """The classes of ``ALGORITHMS``, by Zoo's ``--algo``."""
    return {algo: resolve_name(name) for algo, name in ALGORITHMS.items()}


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def number(name: str, value: Any, low: float, high: float = math.inf, *, above: bool = False) -> float:
    """A number from ``low`` to ``high``. With ``above``, ``low`` itself is out."""
    if not (_is_number(value) and low <= value <= high and not (above and value == low)):
        start = f"above {low:g}" if above else f"at least {low:g}"
        refuse(name, value, f"a number {start}" + (f" and at most {high:g}" if high < math.inf else ""))
    return float(value)


def whole_number(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """Takes 1e5 as well as 100000."""
    if not (_is_number(value) and low <= value <= high and value % 1 == 0):
        limits = f"from {low} to {high:,}" if high < math.inf else f"of at least {low}"
        refuse(name, value, f"a whole number {limits}")
    return int(value)


def weights(name: str, value: Any, count: int) -> list[float]:
    is_list = isinstance(value, list | tuple | np.ndarray) and len(value) == count
    if not (is_list and all(_is_number(item) and 0 <= item < math.inf for item in value) and sum(value) > 0):
        refuse(name, value, f"a list of {count} numbers, none below 0 and not all 0")
    return [float(item) for item in value]


def number_lists(name: str, value: Any, parts: Collection[str]) -> list[list[int]]:
    """A list of whole numbers for each of ``parts``."""
    if len(value) != len(parts) or not all(isinstance(part, list | tuple | np.ndarray) for part in value):
        refuse(name, value, f"the lists [{', '.join(parts)}]")
    return [[whole_number(f"Each entry of {name}", item, -1) for item in part] for part in value]


def choice(name: str, value: Any, options: Collection[str]) -> Any:
    if not isinstance(value, str) or value not in options:
        refuse(name, value, "one of " + ", ".join(map(repr, options)))
    return value


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        refuse(name, value, "True or False")
    return bool(value)
