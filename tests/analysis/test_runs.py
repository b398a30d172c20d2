import numpy as np
import pytest

from sb3_banana.analysis.runs import moving_mean, read_run, solving_episode
from tests.analysis.samples import monitor_text, write_run

SCORES = [1, -2, 15, 7]
CLEAN = monitor_text(SCORES, [0.5, 1.25, 2.5, 13.75])


def scores_in(tmp_path, content):
    path = tmp_path / "0.monitor.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_run(tmp_path).scores.tolist()


def test_the_moving_mean_and_the_solving_episode_agree_with_a_plain_loop():
    scores = np.round(np.linspace(5, 18, 400) + np.random.default_rng(0).normal(0, 4, 400))
    means = [np.mean(scores[max(0, end - 100) : end]) for end in range(1, 401)]
    np.testing.assert_allclose(moving_mean(scores), means)
    assert solving_episode(scores) == next(end for end in range(100, 401) if means[end - 1] >= 13)


@pytest.mark.parametrize(
    ("scores", "episode"), [([20] * 99, None), ([13] * 100, 100), ([12] + [13] * 100, 101), ([12.99] * 300, None)]
)
def test_solving_takes_a_full_hundred_that_reaches_13(scores, episode):
    assert solving_episode(scores) == episode


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\r\n"),
        "\ufeff" + CLEAN,
        "\n \n" + CLEAN.replace("\n", "\n\n"),
        CLEAN + ",,\n",
        CLEAN.rstrip(),
        CLEAN.replace(",300,", " , 300 , "),
        CLEAN.split("\n", 1)[1],
    ],
)
def test_a_monitor_file_reads_the_same_however_it_was_saved(tmp_path, text):
    assert scores_in(tmp_path, text) == SCORES


def test_a_file_cut_anywhere_gives_the_episodes_whose_score_and_length_are_whole(tmp_path):
    for end in range(len(CLEAN)):
        whole = [row for row in CLEAN[:end].split("\n")[2:] if row.count(",") == 2 and not row.endswith(",")]
        assert scores_in(tmp_path, CLEAN[:end]) == SCORES[: len(whole)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("15.0", "#DIV/0!"), "line 5"),
        (CLEAN.replace("15.0", "nan"), "line 5: expected finite"),
        (CLEAN.replace("15.0", "15,0"), "line 5: expected 3 values, not 4"),
        (CLEAN.replace(",300,2.5", ""), "line 5: expected 3 values, not 1"),
        (CLEAN.replace("r,l,t", "r;l;t"), "line 2.*commas"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        ("hello", "column names"),
    ],
)
def test_anything_else_is_refused_with_its_line_and_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        scores_in(tmp_path, content)


def test_episodes_of_several_envs_are_in_the_order_in_which_they_ended(tmp_path):
    (tmp_path / "0.monitor.csv").write_text(monitor_text([1, 3, 5], [11, 13, 15], t_start=1000)[:-2])  # 15 cut to 1
    (tmp_path / "1.monitor.csv").write_text(monitor_text([2, 4], [2, 4], t_start=1010))
    assert read_run(tmp_path).scores.tolist() == [1, 2, 3, 5, 4]


def test_zoos_files_are_read_as_data_whatever_their_line_ends(tmp_path):
    write_run(tmp_path, SCORES, seed=7, train_freq=(4, "step"), activation=np.ndarray)
    args, touched = tmp_path / "Banana-v0" / "args.yml", tmp_path / "touched"
    text = args.read_text() + f"  - - extra\n    - !!python/object/apply:open [{touched}, w]\n"
    args.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n\r\n").encode())
    run = read_run(tmp_path)
    assert (run.algo, run.seed, run.settings) == ("ddqn", 7, {"train_freq": (4, "step"), "activation": "numpy.ndarray"})
    assert not touched.exists()
