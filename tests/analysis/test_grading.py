import csv
import shutil
import zipfile
from pathlib import Path

import gymnasium as gym
import pytest
import torch as th
from stable_baselines3 import PPO

from sb3_banana import evaluate
from sb3_banana.analysis.grading import grade
from tests.analysis.samples import cli, small_model, stack
from tests.analysis.test_scores import Touch

OPTIONS = ("--episodes", 3, "--max-steps", 20, "--seed", 4)


def make_submissions(folder):
    """Thirty of them, and what each one's note must say. None means that it plays."""
    folder.mkdir()
    expected = {}

    def add(name, note=None):
        expected[name] = note
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return folder / name

    for number in range(12):
        th.manual_seed(number)
        th.save(stack(37, 8, 4).state_dict(), add(f"student{number}/p1/checkpoint.pth"))
    small_model("CartPole-v1").save(model := add("cart.zip"))
    for name in ("=HYPERLINK(1).zip", "a_b & 5%/model.ZIP", "Zoë, née X/model.zip"):
        shutil.copy(model, add(name))
    small_model().save(add("banana.zip"))
    weights = (folder / "student0/p1/checkpoint.pth").read_bytes()
    add("+1.pt").write_bytes(weights)
    add("cut.pth", "Cannot import cut.pth").write_bytes(weights[:200])
    add("empty.pth", "Cannot import empty.pth").touch()
    add("text.pt", "Cannot import text.pt").write_text("version https://git-lfs.github.com/spec/v1")
    add("cut.zip", "cut.zip").write_bytes(model.read_bytes()[:5000])
    th.save(stack(8, 8, 4).state_dict(), add("lander.pth", "37"))
    th.save({"weights": Touch(folder / "touched")}, add("code.pth", "Cannot import code.pth"))
    small_model(policy_kwargs={"activation_fn": lambda: th.nn.ReLU()}).save(add("code.zip", "policy_kwargs"))
    PPO("MlpPolicy", "CartPole-v1").save(add("stock.zip", "does not name its environment"))
    with zipfile.ZipFile(add("archive.zip", "archive.zip"), "w") as archive:
        archive.writestr("p1/checkpoint.pth", weights)
    add("report.pdf", "no .zip, .pth, .pt file").touch()
    add("nothing", "no .zip, .pth, .pt file").mkdir()
    (add("forgot", "no .zip, .pth, .pt file").mkdir(), (folder / "forgot/._checkpoint.pth").touch())
    (folder / ".DS_Store").touch()
    return expected


def test_thirty_mixed_submissions_get_a_row_each(tmp_path):
    expected = make_submissions(folder := tmp_path / "submissions")
    result = cli("evaluate", folder, "--table", tmp_path / "grades.csv", *OPTIONS)
    assert "18 of 30 played the same 3 episodes" in result.stdout and not (folder / "touched").exists()
    with (tmp_path / "grades.csv").open(encoding="utf-8", newline="") as file:
        rows = {row["file"]: row for row in csv.DictReader(file)}
    assert rows.keys() == {"'" * (name[0] in "=+") + name for name in expected}
    for name, row in rows.items():
        reason = expected[name.lstrip("'")]
        assert row["solved"] == "False" if reason is None else row["score"] == "" and reason in row["note"], row
    alone = evaluate(folder / "cart.zip", 3, 4, max_steps=20)
    figures = [float(rows["Zoë, née X/model.zip"][name]) for name in ("score", "score_low", "score_high")]
    assert figures == pytest.approx([alone.mean, *alone.interval], abs=1e-4)


def test_a_submission_cannot_choose_its_own_task(tmp_path):
    small_model(gym.make("MountainCar-v0", max_episode_steps=3)).learn(10).save(tmp_path / "short.zip")
    small_model("MountainCar-v0").learn(10).save(tmp_path / "usual.zip")
    short, usual = grade(tmp_path, episodes=1)
    assert (short["score"], usual["score"], usual["note"]) == (-200, -200, "")
    assert "its own max_episode_steps" in short["note"] and evaluate(tmp_path / "short.zip", 1).mean == -3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(". --trust", "none of --trust"), (".", "is empty"), ("missing", "is not one")],
)
def test_mistakes_get_a_message_and_no_table(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in cli("evaluate", *arguments.split(), "--table", "a.csv").stderr
    assert not Path("a.csv").exists()
