"""Whole runs on the simulator's camera, with the shipped YAML."""

import numpy as np
import pytest

from sb3_banana import evaluate, make_env
from sb3_banana.agents.models import load_model

TINY = ("n_envs:2", "learning_starts:600", "train_freq:10", "gradient_steps:5", "buffer_size:500", "batch_size:8")


@pytest.mark.parametrize("algo", ["ddqn", "rainbow"])
def test_train_resume_enjoy_and_evaluate(zoo, tmp_path, capsys, algo):
    task = ("--algo", algo, "--env", "VisualBanana-v0")
    evaluation = ("--eval-freq", 640, "--eval-episodes", 1)
    zoo("train", *task, "-n", 640, "--seed", 0, *evaluation, "--save-replay-buffer", "-params", *TINY)
    first, second = (tmp_path / "logs" / algo / f"VisualBanana-v0_{number}" for number in (1, 2))
    assert (first / "best_model.zip").exists()
    frame_bytes = 14 * 14 * 3
    assert (first / "replay_buffer.pkl").stat().st_size < 500 * 1.5 * frame_bytes

    zoo("train", *task, "-n", 40, "--eval-freq", -1, "-i", first / "VisualBanana-v0.zip", "-params", *TINY)
    before, after = load_model(first), load_model(second)
    assert after.observation_space.shape == (12, 14, 14)
    assert not any(map(np.array_equal, *(model.q_net.state_dict().values() for model in (before, after))))

    zoo("enjoy", *task, "-f", "logs", "--no-render", "-n", 300)
    assert "Episode Reward" in capsys.readouterr().out
    assert make_env(second).reset(seed=0)[0].shape == (14, 14, 12)
    assert len(evaluate(second, 1, jpeg_quality=75).scores) == 1


def test_a_stack_that_sb3_would_read_sideways_is_refused(zoo):
    with pytest.raises(ValueError, match="stack fewer"):
        zoo("train", "--algo", "ddqn", "--env", "VisualBanana-v0", "-params", *TINY, "frame_stack:5")
