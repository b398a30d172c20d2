import csv
import json

import numpy as np
import pytest
from scipy import stats

from sb3_banana.analysis import figure
from sb3_banana.analysis.comparison import differ_in_length, group_runs, summarize
from sb3_banana.analysis.curves import read_curves
from sb3_banana.analysis.plotting import plot
from sb3_banana.analysis.runs import Run, read_run
from sb3_banana.analysis.statistics import difference_interval, pooled_iqm
from sb3_banana.analysis.tables import compare
from tests.analysis.samples import cli, small_model, solving_at, write_run
from tests.ddqn.toys import Scripted


@pytest.fixture(autouse=True)
def quick_bands(monkeypatch, tmp_path):
    monkeypatch.setattr(figure, "_BAND_POINTS", 5)
    monkeypatch.chdir(tmp_path)


def evaluated_run(folder, offset=0, seed=1, env="Banana-v0", start=0, **args):
    """Four episodes of 300 steps and one second each, and evaluations after the second and the fourth."""
    write_run(folder, np.array([0, 2, 4, 6]) + offset, seed, args={"env": env, "eval_freq": 600} | args)
    steps = [start + 600, start + 1200]
    np.savez(folder / "evaluations.npz", timesteps=steps, results=np.array([[1, 3], [7, 9]]) + offset)
    np.savez(folder / "values.npz", timesteps=steps, predicted_value=[5, 9 + offset], discounted_return=[1, 2])
    return folder


def lines(axes):
    return [np.array(line.get_data()).tolist() for line in axes.lines]


def legend(drawn):
    return [text.get_text() for text in drawn.legends[0].texts]


def test_the_interquartile_mean_leaves_out_a_quarter_at_each_end():
    assert pooled_iqm([[1000, 1, 2, 6, -50]]) == 3
    assert pooled_iqm([[-9, -8, 1], [2, 3, 6, 80, 90]]) == 3


def test_with_many_seeds_the_difference_has_the_interval_of_yuens_trimmed_test():
    first, second = np.random.default_rng(0).normal([[1], [0]], 1, (2, 100))
    reference = stats.ttest_ind(first, second, trim=0.25, equal_var=False).confidence_interval()
    assert difference_interval([first], [second]) == pytest.approx(tuple(reference), abs=0.04)


def test_with_few_seeds_the_interval_is_widened_and_then_withheld():
    first, second = np.random.default_rng(0).normal(size=(2, 4))
    draws = np.random.default_rng(1).integers(4, size=(2, 10_000, 4))
    plain = np.quantile(pooled_iqm([first[draws[0]]]) - pooled_iqm([second[draws[1]]]), [0.025, 0.975])
    assert np.ptp(difference_interval([first], [second])) > 1.1 * np.ptp(plain)
    assert difference_interval([first[:3] + 100], [second]) is None


def test_each_setting_is_compared_with_the_first(tmp_path):
    finals = {"base": [1, 2, 3, 10], "up": [21, 22, 23, 24], "down": [-9] * 4, "same": [0, 2, 4, 5], "few": [99] * 3}
    groups = {label: [Run(tmp_path, np.array([x]), np.array([1])) for x in xs] for label, xs in finals.items()}
    assert [(record["iqm"], record["difference"], record["verdict"]) for record in compare(groups)] == [
        (2.5, None, "baseline"),
        (22.5, 20, "higher"),
        (-9, -11.5, "lower"),
        (3, 0.5, "cannot tell"),
        (99, 96.5, "too few seeds"),
    ]


@pytest.mark.parametrize(
    ("x", "ends"), [("episodes", [1, 2, 3, 4]), ("steps", [300, 600, 900, 1200]), ("time", [1, 2, 3, 4])]
)
def test_each_kind_of_curve_is_drawn_against_each_axis(tmp_path, x, ends):
    run = evaluated_run(tmp_path / "run")
    training, evaluation, values = plot(run, curves=["training", "evaluation", "values"], x=x).axes
    assert [ends, [0, 1, 2, 3]] in lines(training)
    assert [ends[1::2], [2, 8]] in lines(evaluation)
    assert lines(values) == [[ends[1::2], [5, 9]], [ends[1::2], [1, 2]]]


def test_a_continued_runs_evaluations_count_from_its_own_start(tmp_path):
    run = read_run(evaluated_run(tmp_path / "run", start=5000, trained_agent="first.zip"))
    assert read_curves(run, "evaluation")[0].x.tolist() == [600, 1200]


def test_atari_frames_are_turned_into_steps(tmp_path):
    write_run(tmp_path, [1, 2], env_wrapper=["stable_baselines3.common.atari_wrappers.AtariWrapper"])
    assert read_run(tmp_path).steps.tolist() == [75, 150]


def test_seeds_with_other_episode_lengths_are_averaged_at_equal_steps(tmp_path):
    runs = [Run(tmp_path, np.array([0, 8]), np.array([10, 20])), Run(tmp_path, np.array([6, 6]), np.array([20, 11]))]
    (axes,) = figure.plot_runs({"a": runs}, x="steps").axes
    assert [[20, 30], [(2 + 6) / 2, (4 + 6) / 2]] in lines(axes)


def test_runs_differ_in_length_by_their_steps_and_not_by_their_episodes(tmp_path):
    def run(*lengths):
        return Run(tmp_path, np.zeros(len(lengths)), np.array(lengths))

    assert not differ_in_length([run(*[20] * 99), run(*[50] * 39)])
    assert differ_in_length([run(*[20] * 99), run(*[10] * 99)])


def test_each_environment_has_a_panel_in_which_a_setting_keeps_its_colour(tmp_path):
    evaluated_run(tmp_path / "logs/1", algo="dqn", env="CartPole-v1")
    evaluated_run(tmp_path / "logs/2", 10, env="CartPole-v1")
    evaluated_run(tmp_path / "logs/3", 20)
    drawn = plot("logs")
    cartpole, banana = drawn.axes
    assert (cartpole.get_title(), banana.get_title(), legend(drawn)[:2]) == (
        "CartPole-v1",
        "Banana-v0",
        ["dqn", "ddqn"],
    )
    assert [[line.get_ydata()[-1] for line in axes.lines] for axes in drawn.axes] == [[3, 13, 475], [23, 13]]
    assert np.array_equal(cartpole.lines[1].get_color(), banana.lines[0].get_color())


def test_a_player_with_another_task_gets_no_solving_mark(tmp_path):
    write_run(tmp_path / "other", [20] * 100, args={"is_banana": False})
    drawn = plot("other")
    assert not drawn.axes[0].texts and all(13 not in y for _, y in lines(drawn.axes[0]))
    assert summarize(group_runs(["other"]))[0]["Solved"] == "-"


def test_plain_scores_stand_beside_runs_in_their_environment(tmp_path):
    write_run(tmp_path / "zoo", [1, 2], args={"env": "CartPole-v1"})
    np.savetxt("kept.txt", [4, 6])
    drawn = plot({"Mine": [[1, 3, 5], np.array([3, 5, 7])]}, "kept.txt", "zoo", [8, 10], output="a.svg")
    assert legend(drawn)[:4] == ["Mine (2 seeds, 95% band)", "kept", "ddqn", "Scores 4"]
    assert [y for _, y in lines(drawn.axes[0])] == [[2, 3, 4], [4, 5], [1, 1.5], [8, 9], [475, 475]]
    assert (tmp_path / "a.svg").exists()


def test_a_model_is_plotted_over_all_its_calls_of_learn():
    model = small_model(Scripted(4, [0.0, 2.0, 4.0]), learning_starts=0)
    with pytest.raises(ValueError, match="no scores to plot"):
        plot(model)
    drawn = plot(model.learn(8).learn(4), x="steps")
    assert [[4, 8, 12], [0, 2, 4]] in lines(drawn.axes[0]) and "Banana" not in str(legend(drawn))
    assert legend(plot({"Mine": [model, model]}, [1, 2]))[0] == "Mine (2 seeds, 95% band)"


def test_plain_scores_alone_are_bananas_unless_an_environment_is_named():
    drawn = plot(solving_at(250))
    assert [text.get_text() for text in drawn.axes[0].texts] == ["Solved at episode 250"]
    assert "Solves Banana-v0: 13" in legend(drawn)
    assert drawn._repr_png_().startswith(b"\x89PNG")
    assert not plot(solving_at(250), env_id="CartPole-v1").axes[0].texts


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([], {}, "Give plot a list"),
        ([[]], {}, "Scores: there are no scores"),
        ([[1, float("nan")]], {}, "episode 2"),
        ([[1, 2]], {"x": "steps"}, "holds only scores"),
        ([[1, 2]], {"x": "frames"}, "x must be one of"),
        ([[1, 2]], {"curves": "loss"}, "curves must be one of"),
        ([[1, 2]], {"curves": "evaluation"}, "None of these runs"),
        ([[1, 2]], {"output": "a.jpg"}, "ending of output"),
    ],
)
def test_mistakes_get_a_message(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        plot(*arguments, **options)


def test_missing_evaluations_are_reported_and_damaged_ones_refused(tmp_path):
    run, bare = evaluated_run(tmp_path / "run"), write_run(tmp_path / "bare", [1], seed=2)
    with pytest.warns(UserWarning, match="leaves out .*bare"):
        plot(run, bare, curves="evaluation")
    (run / "evaluations.npz").write_bytes((run / "evaluations.npz").read_bytes()[:100])
    with pytest.raises(ValueError, match=r"evaluations\.npz is damaged"):
        plot(run, curves="evaluation")


def test_the_command_prints_and_writes_the_differences(tmp_path):
    for seed in range(4):
        evaluated_run(tmp_path / f"a/{seed}", seed, seed)
        evaluated_run(tmp_path / f"b/{seed}", seed / 2 + 1, seed)
    result = cli("plot", "A=a", "B=b", "--curves", "evaluation,values", "--table", "t.json", "-o", "a.svg")
    assert "these seeds cannot tell the setting from the baseline" in result.stdout
    assert "differ in length" not in result.stdout
    records = json.loads((tmp_path / "t.json").read_text())
    assert [(r["measure"], r["setting"], r["iqm"], r["difference"]) for r in records] == [
        ("last evaluation", "A", 9.5, None),
        ("last evaluation", "B", 9.75, 0.25),
        ("overestimate", "A", 8.5, None),
        ("overestimate", "B", 8.75, 0.25),
    ]


def test_labels_stay_text_in_the_tables(tmp_path):
    write_run(tmp_path / "run", [-2])
    labels = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "a|b\r\nc\\|<b>\x1b[2J", 'é,"x"']
    result = cli("plot", "--table", "t.csv", "-o", "a.pdf", "--", *(f"{label}=run" for label in labels))
    assert r"| a\|b c\\\|\<b> [2J |" in result.stdout
    with (tmp_path / "t.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["setting"] for row in rows] == [f"'{label}" for label in labels[:5]] + labels[5:]
    assert (rows[1]["baseline"], rows[1]["mean"], rows[1]["difference_low"]) == ("'=1+1", "-2.0", "")


def test_the_table_never_replaces_the_scores_that_it_is_made_from(tmp_path):
    (tmp_path / "scores.csv").write_text("1\n2\n")
    assert "another name" in cli("plot", "scores.csv", "--table", "scores.csv", "--force").stderr
    with pytest.raises(ValueError, match="another name"):
        plot("scores.csv", table="scores.csv")
    assert (tmp_path / "scores.csv").read_text() == "1\n2\n"
