import numpy as np
import pytest
from scipy import stats

from sb3_banana.analysis.comparison import group_runs, summarize
from sb3_banana.analysis.figure import bootstrap_band, plot_runs
from sb3_banana.analysis.statistics import bootstrap_interval, t_interval
from tests.analysis.samples import cli, solving_at, write_run


@pytest.fixture
def logs(tmp_path):
    for seed, episode in enumerate([200, 250, 330]):
        write_run(tmp_path / "logs" / f"a{seed}", solving_at(episode), seed, tau=0.1, gamma=0.9)
    write_run(tmp_path / "logs" / "b", [5] * 150, tau=0.2, gamma=0.9)
    write_run(tmp_path / "logs" / "c", [5] * 150, algo="dqn", tau=0.3)
    return tmp_path / "logs"


def sizes(groups):
    return {label: len(runs) for label, runs in groups.items()}


def test_the_intervals_agree_with_scipys():
    values = np.random.default_rng(1).normal(15, 1, 12)
    assert t_interval(values) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))
    reference = tuple(stats.bootstrap([values], np.mean, method="percentile", random_state=1).confidence_interval)
    assert bootstrap_interval(values) == pytest.approx(reference, abs=0.02)
    assert bootstrap_band(values[:, None])[:, 0] == pytest.approx(reference, abs=0.04)


def test_seeds_are_grouped_and_settings_are_named_by_what_differs(logs):
    expected = {"ddqn, tau=0.1": 3, "ddqn, tau=0.2": 1, "dqn": 1}
    assert sizes(group_runs([logs])) == sizes(group_runs(sorted(logs.iterdir()))) == expected


def test_back_ends_are_not_seeds_of_one_setting(tmp_path):
    for seed, backend in enumerate(["simulator", "api4", "simulator"]):
        write_run(tmp_path / str(seed), [1], seed, backend=backend)
    assert sizes(group_runs([tmp_path])) == {"ddqn, backend=simulator": 2, "ddqn, backend=api4": 1}


def test_labels_name_groups_and_a_run_counts_once(logs):
    groups = group_runs([f"tau=0.1={logs / 'a0'}", f"tau=0.1={logs / 'a1'}", logs / "c", logs / "c"])
    assert sizes(groups) == {"tau=0.1": 2, "dqn": 1}


def test_two_folders_of_the_same_setting_are_told_apart_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("old/1", "old/2", "new/1", "new/2", "new/.unfinished/2"):
        write_run(tmp_path / name, [1], int(name[-1]))
    assert sizes(group_runs(["old", "new"])) == {"ddqn (old)": 2, "ddqn (new)": 2}


def test_the_table_has_the_median_to_solve_and_the_mean_final_score(logs):
    solved, unsolved, _ = summarize(group_runs([logs]))
    assert list(solved.values())[1:] == ["3", "400", "3 of 3", "250 (200 to 330)", "13.00 (13.00 to 13.00)"]
    assert list(unsolved.values())[1:] == ["1", "150", "0 of 1", "unsolved", "5.00"]


def test_an_unsolved_seed_counts_against_its_setting(tmp_path):
    for seed, scores in enumerate([solving_at(200), solving_at(300), [1] * 400]):
        write_run(tmp_path / str(seed), scores, seed)
    (row,) = summarize(group_runs([tmp_path]))
    assert (row["Solved"], row["Episodes to solve"]) == ("2 of 3", "300 (200 to unsolved)")


def test_one_runs_figure_has_its_scores_their_mean_the_goal_and_the_solving_episode(logs):
    (axes,) = plot_runs(group_runs([logs / "a1"])).axes
    curves = [np.asarray(line.get_ydata()).tolist() for line in axes.lines]
    assert solving_at(250) in curves and [13, 13] in curves
    assert any(len(curve) == 400 and curve[199] == 6.5 for curve in curves)
    assert [text.get_text() for text in axes.texts] == ["Solved at episode 250"]


def test_the_band_covers_only_the_runs_that_got_that_far():
    band = bootstrap_band(np.array([[1, 1, np.nan], [3, np.nan, np.nan], [2, 5, 7]]))
    assert band[:, 1:].tolist() == [[1, 7], [5, 7]]


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("SVG", b"<?xml"), ("pdf", b"%PDF")])
def test_the_command_writes_each_format_and_prints_the_table(logs, suffix, start):
    write_run(logs / "just-begun", [])
    output = logs.parent / "new" / f"figure.{suffix}"
    result = cli("plot", logs, f"_[red]$\\oops$ | x={logs / 'b'}", "-o", output)
    assert output.read_bytes().startswith(start)
    assert "250 (200 to 330)" in result.stdout and r"_[red]$\oops$ \| x" in result.stdout
    assert "just-begun has no finished episode yet" in result.stderr


def test_a_seed_that_was_run_again_counts_once(tmp_path):
    for name, seed, scores in [("cut", 1, [1, 2]), ("whole", 1, [1, 2, 3]), ("other", 2, [1, 2, 3]), ("gpu", 2, [4])]:
        write_run(tmp_path / name, scores, seed)
    with pytest.warns(UserWarning, match="cut repeats .*whole"):
        (runs,) = group_runs([tmp_path]).values()
    assert sorted(run.path.name for run in runs) == ["gpu", "other", "whole"]
