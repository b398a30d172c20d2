"""The cache of compiled code, on a small package that is imported anew, as by a later run."""

import errno
import importlib
import os
import re
import sys
from pathlib import Path

import pytest

from sb3_banana import jit

HEADER = "from sb3_banana.jit import compiled\n"
FILES = {
    "__init__.py": "",
    "constants.py": "STEP = 1\n",
    "callee.py": f"{HEADER}from . import constants\n@compiled\ndef step(x):\n    return x + constants.STEP\n",
    "caller.py": f"{HEADER}from toy.callee import step\n@compiled\ndef twice(x):\n    return step(step(x))\n",
}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    (tmp_path / "toy").mkdir()
    for name, source in FILES.items():
        (tmp_path / "toy" / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python would miss an edit within the same second
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    return tmp_path / "toy"


def new_run(x=0):
    """The result, and whether it had to be compiled."""
    jit._sources.cache_clear()
    twice = importlib.import_module("toy.caller").twice
    result = twice(x)
    for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
        del sys.modules[name]
    return result, bool(twice.stats.cache_misses)


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def test_an_edit_to_a_constant_or_a_callee_in_another_file_takes_effect(toy):
    assert [new_run(), new_run(0.5), new_run(), new_run(0.5)] == [(2, True), (2.5, True), (2, False), (2.5, False)]
    (toy.parent / "unrelated.py").write_text("EDITED = True")
    assert new_run() == (2, False)
    edit(toy / "constants.py", "1", "5")
    assert new_run() == (10, True)
    edit(toy / "callee.py", "x +", "x -")
    assert [new_run(), new_run()] == [(-10, True), (-10, False)]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:-200] + bytes(100) + data[-100:]],
    ids=["empty", "cut short", "zeros inside"],
)
def test_damaged_files_are_compiled_again_and_replaced(toy, damage):
    new_run()
    for file in (toy / "__pycache__").iterdir():
        file.write_bytes(damage(file.read_bytes()))
    assert [new_run(), new_run()] == [(2, True), (2, False)]


def test_a_full_disk_costs_only_the_compiling_and_leaves_no_outdated_code_in_use(toy, monkeypatch, capsys):
    def fill(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    new_run()
    edit(toy / "constants.py", "1", "5")
    with monkeypatch.context() as full:
        full.setattr(os, "fsync", fill)
        assert new_run() == (10, True)
    assert capsys.readouterr().err.count(f"cannot be saved in {toy / '__pycache__'}") == 1
    assert [new_run(), new_run()] == [(10, True), (10, False)]


def test_every_run_compiles_where_no_folder_can_be_written_to(toy, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(os, "makedirs", refuse)
    assert [new_run(), new_run()] == [(2, True), (2, True)]


def test_compiled_code_imports_only_from_the_folders_that_renew_its_cache():
    root = Path(jit.__file__).parent.parent
    files = [path for path in root.glob("sb3_banana/*/**/*.py") if b"@compiled" in path.read_bytes()]
    assert len(files) > 10
    for file in files:
        for module in set(re.findall(r"^from (sb3_banana\S+)", file.read_text("utf-8"), re.M)) - {"sb3_banana.jit"}:
            path = root / module.replace(".", "/")
            assert (path if path.is_dir() else path.parent) in jit.usable_folders(file), (file, module)
