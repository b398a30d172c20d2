import json
import shutil
import subprocess

import numpy as np
import pytest

from sb3_banana import plot
from sb3_banana.analysis.comparison import group_runs, summarize
from sb3_banana.analysis.differences import hidden_differences
from sb3_banana.analysis.statistics import iqm_interval, pooled_iqm
from sb3_banana.analysis.table_files import Table, as_latex
from sb3_banana.analysis.tables import compare, comparison_tables, summary_table
from tests.analysis.samples import cli, write_run


@pytest.fixture(autouse=True)
def empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sb3_banana.analysis.figure._BAND_POINTS", 2)


@pytest.fixture
def write(tmp_path):
    def runs(label, env, scores, random=None, **config):
        for seed, score in enumerate(scores):
            run = write_run(tmp_path / label / env / str(seed), [1, seed], seed, args={"env": env}, **config)
            chance = {} if random is None else {"random_score": random}
            (run / "score.json").write_text(json.dumps({"saved_score": score} | chance))

    return runs


def test_the_saved_agents_are_the_first_measure_if_every_run_has_one(write, tmp_path):
    write("a", "CartPole-v1", [500, 498, 175])
    (row,) = summarize(group_runs(["a"]))
    assert list(row.values())[2:4] == ["391.00 (175.00 to 500.00)", "2 of 3"]
    assert [(x["measure"], x["mean"]) for x in compare(group_runs(["a"]))] == [("saved agent", 391), ("final score", 1)]
    (tmp_path / "a/CartPole-v1/2/score.json").unlink()  # leaving out only this run would flatter its setting
    assert [record["measure"] for record in compare(group_runs(["a"]))] == ["final score"]
    assert "2 has no stored score" in summary_table(group_runs(["a"])).notes[0]


def test_the_pooled_iqm_and_its_interval_are_rliables():
    """The figures are from rliable 1.2.0: get_interval_estimates with aggregate_iqm and 50,000 resamples."""
    tasks = list(np.random.default_rng(0).normal([0.2, 0.5, 0.6, 0.9], 0.2, (5, 4)).T)
    assert pooled_iqm(tasks) == pytest.approx(0.5175915464518794)
    assert iqm_interval(tasks) == pytest.approx((0.43255549, 0.60983563), abs=0.003)


def test_three_tasks_with_three_seeds_give_one_answer_on_scales_that_the_table_names(write):
    for label, lead in (("a", 0), ("b", 1)):
        write(label, "CartPole-v1", np.array([25, 70, 115]) + 360.0 * lead, random=25)  # solved at 475
        write(label, "Acrobot-v1", np.array([-500, -450, -400]) + 400.0 * lead)
        write(label, "Mine-v0", np.array([0, 1, 2]) + 8.0 * lead)
    groups = group_runs(["A=a", "B=b"])
    records = compare(groups, scales={"Mine-v0": (0, 10)})
    pooled = [(x["seeds"], x["iqm"], x["difference"], x["verdict"]) for x in records if x["environment"] == "All tasks"]
    assert pooled == [(9, 0.1, None, "baseline"), (9, 0.9, 0.8, "higher")]
    assert comparison_tables(groups, records)[0].notes[-1].split(": ", 2)[2] == (
        "Acrobot-v1, -500 and 0 (the worst and the best run); "
        "CartPole-v1, 25 and 475 (random play, and the score that solves it); Mine-v0, 0 and 10 (as given)."
    )
    *_, panel = plot({"A": "a", "B": "b"}, scales={"Mine-v0": (-10, 10)}).axes
    assert [marks.get_segments()[0][0, 0] for marks in panel.collections] == pytest.approx([0.22, 0.93])


def test_what_cannot_be_pooled_is_named(write):
    write("a", "CartPole-v1", [1, 2])
    write("a", "Acrobot-v1", [1, 2, 3])
    write("a", "MountainCar-v0", [-200, -200])
    write("b", "CartPole-v1", [5])
    groups = group_runs(["A=a", "B=b"])
    table, _ = comparison_tables(groups, compare(groups))
    assert [(row["Setting"], row["Runs"]) for row in table.rows if row["Environment"] == "All tasks"] == [("A", "5")]
    assert [note.split()[-1] for note in table.notes[-3:]] == ["more.", "MountainCar-v0.", "B."]
    assert "must be one of" in cli("plot", "a", "--scale", "Cartpole", 0, 1).stderr
    assert "a higher, good one" in cli("plot", "a", "--scale", "Acrobot-v1", -60, -500).stderr
    assert "several environments" in cli("plot", "b", "--scale", "CartPole-v1", 0, 1).stderr


def test_differences_that_the_labels_hide_are_named(write):
    write("a", "CartPole-v1", [1], gamma=0.9, tau=0.1, n_timesteps=5)
    write("b", "CartPole-v1", [1], gamma=0.5, tau=0.1, n_timesteps=5)
    write("b", "Acrobot-v1", [1], gamma=0.5, tau=0.1, n_timesteps=9)
    assert list(hidden_differences(group_runs(["A=a", "B=b"]))) == []
    write("a", "Acrobot-v1", [1], gamma=0.9, tau=0.2, n_timesteps=9)  # a tuned entry
    assert list(hidden_differences(group_runs(["A=a", "B=b"]))) == [
        "On Acrobot-v1, B differs from A in gamma, tau.",
        "A has other settings on CartPole-v1 than on Acrobot-v1: tau.",
    ]
    write("c", "CartPole-v1", [1, 1], gamma=0.5, tau=0.1, n_timesteps=5)
    mixed = hidden_differences(group_runs(["A=a/CartPole-v1", "A=c/CartPole-v1/1"]))
    assert list(mixed) == ["On CartPole-v1, the runs of A differ among themselves in gamma."]


NAMES = Table([{"Name": name} for name in (r"\input{x} 5% a_b & #$^~<|>", "[1] --x\n\ny", "*-1 (-2 to -3)")], ["50%"])


def test_names_stay_text_in_latex():
    assert as_latex(NAMES).splitlines()[5:8] == [
        r"\textbackslash{}input\{x\} 5\% a\_b \& \#\$\textasciicircum{}\textasciitilde{}\textless{}\textbar{}"
        r"\textgreater{} \\",
        r"{[}1] -{}-x y \\",
        r"{*}-1 ($-$2 to $-$3) \\",
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_compiles_without_packages(tmp_path):
    (tmp_path / "a.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{as_latex(NAMES)}\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], check=True, stdin=subprocess.DEVNULL)
