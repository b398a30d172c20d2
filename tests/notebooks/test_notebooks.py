import json
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
RULES = ("vanilla", "double", "randomized")


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Runs notebooks at a small budget, with no display, in one kernel where the start-up hook has not run."""
    monkeypatch.setenv("SB3_BANANA_NOTEBOOK_BUDGET", "0.002")
    monkeypatch.setenv("SB3_BANANA_NO_HOOK", "1")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER", "MPLBACKEND"):
        monkeypatch.delenv(name, raising=False)

    def run(*names):
        notebooks = [nbformat.read(NOTEBOOKS / name, as_version=4) for name in names]
        joined = nbformat.v4.new_notebook(metadata=notebooks[0].metadata)
        for notebook in notebooks:  # they share the imports, which take most of the time, but no variable
            joined.cells += [*notebook.cells, nbformat.v4.new_code_cell("%reset -f")]
        NotebookClient(joined, timeout=600, resources={"metadata": {"path": str(tmp_path)}}).execute()
        return [text_and_figures(notebook) for notebook in notebooks]

    return run


def text_and_figures(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output.get("data", {}) for output in outputs]
    text = "\n".join(
        [output.get("text", "") for output in outputs]
        + [data.get("text/html", data.get("text/plain", "")) for data in shown]
    )
    return text, sum("image/png" in data for data in shown)


def test_the_quickstart_trains_plots_shows_a_video_and_predicts(execute, tmp_path):
    [(text, figures)] = execute("quickstart.ipynb")
    assert (tmp_path / "logs/ddqn/Banana-v0_1/Banana-v0.zip").exists()
    assert figures == 2 and "random play" in text and "data:video/mp4;base64" in text
    assert re.search(r"Score -?\d+: \d+ yellow", text) and re.search(r"Shipped: \d+\.\d", text)


def test_the_lesson_and_the_report_measure_every_rule(execute):
    (lesson, lesson_figures), (report, report_figures) = execute("lesson.ipynb", "report.ipynb")
    assert (lesson_figures, report_figures) == (3, 3)
    assert "random play" in lesson
    assert "too few seeds" in report  # so these are the outputs of this small run, and not the stored ones
    for rule in RULES:
        assert len(re.findall(rf"<th>{rule}</th>\s*<td>-?\d+\.\d+ \(", lesson)) == 4  # two tasks, two target updates
        assert re.search(rf"<th>{rule}</th>\s*<td>-?\d+\.\d+</td>", report)


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_stored_outputs_are_complete_small_and_free_of_local_paths(path):
    text = path.read_text(encoding="utf-8")
    cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert len(text) < 500_000
    assert not re.search(r"[\s\"'](/(tmp|home|root|Users|opt|usr)/|[A-Z]:\\\\)", text)
