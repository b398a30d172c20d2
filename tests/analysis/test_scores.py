import json
import pickle
from collections import deque
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sb3_banana.analysis import scores as scores_module
from sb3_banana.analysis.comparison import group_runs
from sb3_banana.analysis.runs import read_run
from sb3_banana.analysis.scores import as_scores
from tests.analysis.samples import monitor_text

SCORES = [0.0, -1.0, 2.5, 13.0, 7.25]
LINES = "".join(f"{score}\n" for score in SCORES)
TABLE = pd.DataFrame({"episode": range(1, 6), "Score": SCORES, "average": np.cumsum(SCORES) / np.arange(1, 6)})
CSV = TABLE.to_csv(index=False, lineterminator="\n")
TWO = "episode,dqn,ddqn\n1,1,4\n2,5,2\n3,,9\n"
pytestmark = pytest.mark.filterwarnings("error")


def saved(tmp_path, name, content):
    if isinstance(content, np.ndarray):
        np.save(tmp_path / name, content)
    else:
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


FORMS = {
    "lines.txt": LINES,
    "windows.TXT": "\ufeff\r\n" + LINES.replace("\n", " \r\n\r\n").replace("-", "\N{MINUS SIGN}"),
    "printed.txt": str(SCORES),
    "printed-array.txt": np.array2string(np.array(SCORES), max_line_width=20),
    "printed-numpy-numbers.txt": f"scores = {list(np.array(SCORES))}",
    "savetxt.txt": "# episode score\n" + "".join(f"{i:.18e} {score:.18e}\n" for i, score in enumerate(SCORES)),
    "row.csv": ",".join(map(str, SCORES)) + ",\n",
    "table.csv": CSV,
    "titled.csv": "My agent; second try\n,,\n" + CSV + ",,\n",
    "german.csv": TABLE.to_csv(sep=";", decimal=",", lineterminator="\n"),
    "tabs.tsv": TABLE.to_csv(sep="\t", lineterminator="\n"),
    "series.csv": pd.Series(SCORES).to_csv(lineterminator="\n"),
    "renamed-monitor.csv": monitor_text(SCORES),
    "list.json": json.dumps(SCORES),
    "pairs.json": json.dumps(list(enumerate(SCORES))),
    "dict.json": json.dumps({"seed": 3, "scores": SCORES, "losses": [1.5, 0.5]}),
    "beside-settings.json": json.dumps({"config": {"lr": 0.5, "net": "mlp"}, "scores": SCORES, "tags": ["a"] * 9}),
    "records.json": TABLE.to_json(orient="records"),
    "columns.json": TABLE.to_json(),
    "flat.npy": np.array(SCORES, np.float32),
    "column.npy": np.array(SCORES)[:, None],
    "rows.npy": np.array([range(5), SCORES]),
}


@pytest.mark.parametrize("name", FORMS)
def test_scores_read_the_same_however_they_were_saved(tmp_path, name):
    assert read_run(saved(tmp_path, name, FORMS[name])).scores.tolist() == SCORES


@pytest.mark.parametrize("data", [SCORES, deque(SCORES), np.array(SCORES), TABLE, TABLE["Score"]])
def test_scores_in_memory(data):
    assert as_scores(data).tolist() == SCORES


@pytest.mark.parametrize("name", ["0", "n/a", "epsilon"])
def test_a_first_line_that_may_not_name_the_scores_gets_a_warning(tmp_path, name):
    with pytest.warns(UserWarning, match=f"'{name}' is taken for the name"):
        assert read_run(saved(tmp_path, "a.csv", f"{name}\n{LINES}")).scores.tolist() == SCORES


FAULTS = {
    "two.csv": (TWO, "several columns could be the score: 'dqn', 'ddqn'. Choose one by giving .*two.csv:NAME"),
    "two.json": ('{"score": [1, 3], "reward": [2, 5]}', "'score', 'reward'"),
    "two.npy": (np.array([SCORES, SCORES]), "'1', '2'"),
    "twice.csv": ("score,score\n1,2\n", "several columns are named 'score'"),
    "gap.csv": ('score\n1.0\n""\n3.0\n', "line 3: expected a score"),
    "nan.txt": ("nan\n" + LINES, "line 1: expected a score"),
    "null.json": ("[1, null, 3]", "episode 2: expected a score"),
    "averages.csv": ("episode,score\n100,1.2\n200,4.5\n", "line 3: 'episode' does not go up by 1"),
    "units.csv": ("episode,score\n#,points\n1,2\n2,3\n", "line 2: 'episode' does not go up by 1"),
    "total.csv": (CSV + "Total,21.75,\n", "line 7: 'episode' does not go up by 1"),
    "commas.csv": ("score\n1,5\n2,25\n", "line 2 has more values than line 1 has names"),
    "decimal-commas.txt": ("5,5\n7,2\n", r"'5,5' may be one score with a decimal comma.*write decimals as 5\.5"),
    "some-decimal-commas.csv": ("3\n-1,25\n7\n", "'-1,25' may be one score with a decimal comma"),
    "counting-decimals.csv": ("5,1\n9,2\n4,3\n", "decimal comma"),
    "decimals-in-a-line.txt": ("5,5, 7,2, 8,0", "'5,5' may be one score with a decimal comma"),
    "spaced-decimals.txt": ("5,5 7,2 8,1", "decimal comma"),
    "small-decimals.txt": ("5,5\n7,2\n1,5e-1\n", "decimal comma"),
    "rising-decimals.csv": ("5,5\n6,2\n7,7\n", "decimal comma"),
    "words.json": ('{"tags": ["a", "b"], "done": [true, false]}', r"none of 'tags', 'done' holds a score"),
    "thousands.csv": ('score\n900\n"1,250"\n7\n', "line 3: expected a score such as 13 or -1.5, not '1,250'"),
    "shortened.txt": (str(np.zeros(2000)), r"not '\.\.\.'"),
    "empty.txt": ("", "no scores"),
    "empty.json": ("[]", "no scores"),
    "number.json": ("13", "expected a list of scores"),
    "cut.json": ("[1, 2", "not valid JSON"),
    "utf16.txt": (LINES.encode("utf-16"), "Save it as UTF-8"),
    "empty.npy": (b"", "not a whole array of numbers"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_what_is_ambiguous_or_spoiled_is_refused_with_its_cause(tmp_path, name):
    content, message = FAULTS[name]
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read_run(saved(tmp_path, name, content))


def test_a_column_is_chosen_after_a_colon(tmp_path):
    path = saved(tmp_path, "two.csv", TWO)
    groups = group_runs([f"{path}:dqn", f"Mine={path}:ddqn"])
    assert {label: run.scores.tolist() for label, (run,) in groups.items()} == {"dqn": [1, 5], "Mine": [4, 2, 9]}
    with pytest.raises(ValueError, match=r"no column 'DQN'.*'dqn', 'ddqn'"):
        group_runs([f"{path}:DQN"])


def test_numbered_whole_scores_are_not_taken_for_decimals(tmp_path):
    assert read_run(saved(tmp_path, "a.csv", "1,5\n2,7\n3,2\n")).scores.tolist() == [5, 7, 2]


def test_every_json_entry_that_is_offered_holds_scores(tmp_path):
    others = {"config": {"lr": 0.001, "batch": 64}, "layers": ["relu", "tanh", 4], "empty": [], "seed": 1}
    path = saved(tmp_path, "a.json", json.dumps({"dqn": [1, 5], "runs": {"ddqn": [4, 2, 9]}, **others}))
    with pytest.raises(ValueError, match=r"could be the score: 'dqn', 'runs\.ddqn'\. Choose"):
        read_run(path)
    assert [read_run(path, name).scores.tolist() for name in ("dqn", "runs.ddqn")] == [[1, 5], [4, 2, 9]]


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    payload = Touch(tmp_path / "touched")
    files = {"a.npy": np.array([payload]), "b.npy": pickle.dumps(payload), "c.pkl": pickle.dumps(payload)}
    for name, content in files.items():
        with pytest.raises(ValueError, match=r"np\.save"):
            read_run(saved(tmp_path, name, content))
    assert not (tmp_path / "touched").exists()


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(scores_module, "MAX_SCORE_BYTES", 10)
    with pytest.raises(ValueError, match="larger than"):
        read_run(saved(tmp_path, "a.txt", LINES))
