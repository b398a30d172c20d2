import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize("target", ["train", "test"])
def test_a_venv_without_pip_is_made_again_and_pip_gets_its_arguments(tmp_path, target):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "python").touch()
    command = ["make", "--dry-run", target, f"VENV={tmp_path}", "PIP_ARGS=--no-cache-dir"]
    plan = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert f"-m venv {tmp_path}\n" in plan and "pip install --no-cache-dir -c constraints.txt" in plan
