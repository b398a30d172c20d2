import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Runs a notebook at a small budget, with no display, in a kernel where the start-up hook has not run."""
    monkeypatch.setenv("SB3_BANANA_NOTEBOOK_BUDGET", "0.002")
    monkeypatch.setenv("SB3_BANANA_NO_HOOK", "1")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER", "MPLBACKEND"):
        monkeypatch.delenv(name, raising=False)

    def run(name):
        notebook = nbformat.read(NOTEBOOKS / name, as_version=4)
        NotebookClient(notebook, timeout=600, resources={"metadata": {"path": str(tmp_path)}}).execute()
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        shown = [output.get("data", {}) for output in outputs]
        text = "\n".join([output.get("text", "") for output in outputs] + [data.get("text/html", "") for data in shown])
        return text, sum("image/png" in data for data in shown)

    return run


def test_the_quickstart_trains_plots_shows_a_video_and_predicts(execute, tmp_path):
    text, figures = execute("quickstart.ipynb")
    assert (tmp_path / "logs/ddqn/Banana-v0_1/Banana-v0.zip").exists()
    assert figures == 1 and "data:video/mp4;base64" in text
    assert re.search(r"Score -?\d+: \d+ yellow", text) and re.search(r"Shipped: \d+\.\d", text)


def test_the_report_draws_its_figures_and_measures_every_rule(execute):
    text, figures = execute("report.ipynb")
    assert figures == 3
    for rule in ("vanilla", "double", "randomized"):
        assert re.search(rf"<th>{rule}</th>(\s*<td>-?\d+\.\d+</td>){{5}}", text)
