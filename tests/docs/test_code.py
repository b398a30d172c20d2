"""Runs every Python block of the README and the manual, each by itself and as written, with shorter runs."""

import importlib
import os
import pickle
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch as th

import sb3_banana
from sb3_banana import DoubleDQN
from sb3_banana.cli import main
from tests.docs.manual import PAGES, ROOT, blocks
from tests.unity.stand_ins import make_player

MOST_STEPS, MOST_EPISODES, MOST_FRAMES = 300, 2, 3
COURSE, OWN_TASK = ROOT / "docs/course.md", ROOT / "docs/your-own-task.md"
EVERY_BLOCK = {
    f"{page.name}-{number}": code for page in PAGES for number, code in enumerate(blocks(page, "python"), start=1)
}


@pytest.fixture(autouse=True)
def readers_folder(tmp_path, monkeypatch):
    """An empty folder that is also the home folder, and from which modules are imported."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    yield
    for name in ("model", "variants"):
        sys.modules.pop(name, None)


@pytest.fixture
def short_runs(monkeypatch):
    learn, evaluate, record_video = DoubleDQN.learn, sb3_banana.evaluate, sb3_banana.record_video

    def short_learn(self, total_timesteps, *arguments, **keywords):
        return learn(self, min(total_timesteps, MOST_STEPS), *arguments, **keywords)

    def short_evaluate(model, episodes=MOST_EPISODES, *arguments, **keywords):
        return evaluate(model, min(episodes, MOST_EPISODES), *arguments, **keywords)

    def short_video(*arguments, steps=MOST_FRAMES, **keywords):
        return record_video(*arguments, steps=min(steps, MOST_FRAMES), **keywords)

    monkeypatch.setattr(DoubleDQN, "learn", short_learn)
    monkeypatch.setattr(sb3_banana, "evaluate", short_evaluate)
    monkeypatch.setattr(sb3_banana, "record_video", short_video)


def course_network():
    """The course example's network, whose ``model.py`` is now in the reader's folder."""
    shutil.copy(ROOT / "examples/course/model.py", ".")
    importlib.invalidate_caches()
    return importlib.import_module("model").QNetwork(37, 4)


def prepare_files(code, zoo):
    """Make the files that the text around a block says the reader has."""
    if "checkpoint.pth" in code:
        th.save(course_network().state_dict(), "checkpoint.pth")
    if "logs/ddqn" in code:
        zoo("train", "--algo", "ddqn", "--env", "Banana-v0", "-n", 600, "--eval-freq", 300, "--eval-episodes", 1)
    if "ddqn.onnx" in code:
        main(["export", "ddqn", "-o", "ddqn.onnx"], standalone_mode=False)
    if "~/Banana_Linux" in code:
        make_player(Path.home())  # a stand-in, since the real player is a separate download


def run(code, **names):
    exec(code, names)
    return names


@pytest.mark.usefixtures("short_runs")
@pytest.mark.parametrize("name", EVERY_BLOCK)
def test_the_block_runs_and_writes_the_files_that_it_names(name, zoo):
    code = EVERY_BLOCK[name]
    prepare_files(code, zoo)
    run(code, __name__="__main__")
    missing = [file for file in re.findall(r'"(\w+\.(?:zip|mp4|png|pdf|json))"', code) if not Path(file).is_file()]
    assert missing == []


def test_the_masked_example_does_each_job_once_and_the_dearest_first():
    names = run(next(code for code in blocks(OWN_TASK, "python") if "action_mask" in code), __name__="__main__")
    model, env, score, best = names["model"], names["Jobs"](), 0.0, 0.0
    for seed in range(50):
        observation, actions = env.reset(seed=seed)[0], []
        for _ in range(3):
            actions.append(int(model.predict(observation, deterministic=True)[0]))
            observation, reward, *_ = env.step(actions[-1])
            score += reward
        assert sorted(actions) == [0, 1, 2]  # repeating a job would pay more, so only the mask prevents it
        best += np.sort(env.pay) @ [1, 2, 3]
    assert score > 0.97 * best  # a random order earns 0.86 of it


def old_and_new_line(error):
    """The two lines in the row of the Course page's table that names this error."""
    row = rf"^\| `([^`]+)` \| `{error}` \|.*\| `([^`]+)` \|$"
    return re.search(row, COURSE.read_text(encoding="utf-8"), re.MULTILINE).groups()


@pytest.mark.skipif(th.cuda.is_available(), reason="the old line works on a machine with a GPU")
def test_the_course_page_mends_a_checkpoint_from_a_gpu(monkeypatch):
    error, weights = "Attempting to deserialize object on a CUDA device", course_network().state_dict()
    with monkeypatch.context() as patch:
        patch.setattr(th.serialization, "location_tag", lambda storage: "cuda:0")
        th.save(weights, "checkpoint.pth")
    old, new = old_and_new_line(error)
    with pytest.raises(RuntimeError, match=error):
        run(old, torch=th)
    th.testing.assert_close(run(new, torch=th)["weights"], weights)


def test_the_course_page_mends_a_whole_pickled_module():
    error, network = "Weights only load failed", course_network()
    th.save(network, "network.pth")
    old, new = old_and_new_line(error)
    with pytest.raises(pickle.UnpicklingError, match=error):
        run(old, torch=th)
    th.testing.assert_close(run(new, torch=th)["network"].state_dict(), network.state_dict())


def test_the_course_page_mends_a_check_for_the_players_file():
    old, new = old_and_new_line("AssertionError")
    project = blocks(COURSE, "python")[0]
    with pytest.raises(AssertionError):
        run(f"{old}\n{project}", os=os, file_name="Banana.app")
    assert run(f"{new}\n{project}", os=os, file_name="Banana.app")["next_state"].shape == (37,)
