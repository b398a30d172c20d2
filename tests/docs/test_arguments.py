"""The classes' docstrings send the reader to the tables of Algorithms, so those must be complete and true."""

import inspect
import re
from ast import literal_eval

import pytest

from sb3_banana import DoubleDQN, Rainbow
from tests.docs.manual import ROOT


def documented_defaults(heading):
    """Each argument in the tables of a section, with the default beside it."""
    page = (ROOT / "docs/algorithms.md").read_text(encoding="utf-8")
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    found = {}
    for row in re.findall(r"^\| (`[^|]*)\|([^|]*)\|", section, re.MULTILINE):
        names, values = (re.findall(r"`([^`]+)`", cell) for cell in row)
        found |= zip(names, [*map(literal_eval, values)] or [inspect.Parameter.empty] * len(names), strict=True)
    return found


def defaults(algorithm):
    parameters = inspect.signature(algorithm).parameters.values()
    return {p.name: p.default for p in parameters if p.name not in ("args", "kwargs", "_init_setup_model")}


@pytest.mark.parametrize(("algorithm", "headings"), [(DoubleDQN, ["Settings"]), (Rainbow, ["Settings", "Rainbow"])])
def test_the_tables_give_every_argument_with_its_default(algorithm, headings):
    documented = {name: value for heading in headings for name, value in documented_defaults(heading).items()}
    assert documented == defaults(DoubleDQN) | defaults(algorithm)
