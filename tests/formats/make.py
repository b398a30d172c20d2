"""Writes a small model and replay buffer of each kind: ``python -m tests.formats.make``, once per format version."""

import json
from pathlib import Path

import numpy as np
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_banana import DoubleDQN, Rainbow
from sb3_banana.agents.models import q_values
from sb3_banana.ddqn.cnn import SmallCnnPolicy
from sb3_banana.ddqn.saving import FORMAT_VERSION

STEPS = 20
MLP = {"policy": "MlpPolicy", "policy_kwargs": {"net_arch": [4]}}
CNN = {"policy": SmallCnnPolicy, "policy_kwargs": {"features_extractor_kwargs": {"features_dim": 4, "n_filters": 1}}}
KINDS = {"ddqn": (DoubleDQN, MLP), "rainbow": (Rainbow, {**MLP, "n_atoms": 5}), "visual": (DoubleDQN, CNN)}


def make_env(kind):
    if kind == "visual":
        return VecFrameStack(make_vec_env("VisualBanana-v0", env_kwargs={"frame_size": 13}), 2)
    return make_vec_env("Banana-v0")


def stored_q_values(model):
    """For the buffer's first observations, so that they depend on both files."""
    return q_values(model, model.replay_buffer.observations[np.arange(STEPS), 0])


if __name__ == "__main__":
    folder = Path(__file__).parent / str(FORMAT_VERSION)
    folder.mkdir()
    for kind, (algorithm, settings) in KINDS.items():
        model = algorithm(env=make_env(kind), buffer_size=32, learning_starts=4, batch_size=4, seed=0, **settings)
        model.learn(STEPS).save(folder / f"{kind}.zip")
        model.save_replay_buffer(folder / f"{kind}.pkl")
        (folder / f"{kind}.json").write_text(json.dumps(stored_q_values(model).tolist()) + "\n")
