"""Writes a small file of each kind that users store, and what each must give when it is opened.

``python -m tests.formats.make`` replaces the folder of the present format version. A folder that a release wrote is
never written again.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from benchmarks.hard_tasks import Snake
from sb3_banana import DoubleDQN, Rainbow, import_checkpoint, make_env
from sb3_banana.agents.models import load_model, q_values
from sb3_banana.ddqn.cnn import SmallCnnPolicy
from sb3_banana.rainbow.policies import SmallCnnPolicy as RainbowCnnPolicy
from sb3_banana.storage.saving import FORMAT_VERSION

HERE = Path(__file__).parent
# Two releases wrote format 1: 34b07e2 the folder "1", and ffe60e2 the folder "1b".
FOLDERS = ["1", "1b", *map(str, range(2, FORMAT_VERSION + 1))]
ROWS, MORE_STEPS = 20, 8


def banana():
    return make_vec_env("Banana-v0")


def frames():
    return VecFrameStack(make_vec_env("VisualBanana-v0", env_kwargs={"frame_size": 13}), 2)


def short_episodes():
    """Each episode lasts 2 steps and scores 2, which is the solving mark. So the task is solved at episode 100."""
    spec = replace(gym.spec("CartPole-v1"), max_episode_steps=2, reward_threshold=2)
    return make_vec_env(lambda: gym.make(spec))


def dict_observations():
    def as_dict(env):
        return gym.wrappers.TransformObservation(
            env, lambda x: {"pole": x}, gym.spaces.Dict(pole=env.observation_space)
        )

    return make_vec_env("CartPole-v1", wrapper_class=as_dict)


def taxi():
    return gym.make(max(name for name in gym.registry if name.startswith("Taxi-")))


class Branches(gym.ActionWrapper):
    """CartPole with seven switches, of which the first one pushes."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))
        self.action_space = gym.spaces.MultiBinary(7)

    def action(self, action):
        return int(action[0])


class Kind(NamedTuple):
    algorithm: type
    make_env: Callable
    settings: dict
    steps: int = 20


MLP = {"policy": "MlpPolicy", "policy_kwargs": {"net_arch": [4]}}
RACING = {"gamma": "auto", "weight_decay": "auto", "scaling": True, "exploration_steps": 50, "replay_ratio": 0.3}
CNN = {"policy": SmallCnnPolicy, "policy_kwargs": {"features_extractor_kwargs": {"features_dim": 4, "n_filters": 1}}}
KINDS = {
    "ddqn": Kind(DoubleDQN, banana, MLP),
    "rainbow": Kind(Rainbow, banana, MLP | {"n_atoms": 5}),
    "visual": Kind(DoubleDQN, frames, CNN),
    "rainbow_visual": Kind(Rainbow, frames, CNN | {"policy": RainbowCnnPolicy, "n_atoms": 5}),
    "nearly_solved": Kind(DoubleDQN, short_episodes, MLP, steps=196),
    "solved": Kind(DoubleDQN, short_episodes, MLP | {"exploration_decay": 0.99}, steps=204),
    "linear": Kind(DoubleDQN, banana, MLP | {"exploration_fraction": 2.0}),
    # The large steps make the two networks choose different actions.
    "target": Kind(DoubleDQN, banana, MLP | {"predict_with": "target", "learning_rate": 0.3}),
    "online": Kind(DoubleDQN, banana, MLP | {"predict_with": "online", "learning_rate": 0.3}),
    "gap_penalty": Kind(DoubleDQN, banana, MLP | {"gap_penalty": 0.5}),
    "mirror": Kind(DoubleDQN, short_episodes, MLP | {"mirror": [[0, 1, 2, 3], [-1, -1, -1, -1], [1, 0]]}),
    "dict_n_step": Kind(DoubleDQN, dict_observations, MLP | {"policy": "MultiInputPolicy", "n_steps": 3}),
    # Since format 2
    "scaled": Kind(DoubleDQN, banana, MLP | {"scaling": True, "weight_decay": 0.01, "exploration_hold": 4}),
    "masked": Kind(DoubleDQN, taxi, MLP | {"policy": "auto", "mask_source": "info"}),
    "tuple": Kind(DoubleDQN, lambda: gym.make("Blackjack-v1"), MLP),
    # Since format 3
    "racing": Kind(DoubleDQN, lambda: gym.make("FrozenLake-v1"), MLP | RACING | {"n_steps": 3}),
    "scouting": Kind(DoubleDQN, lambda: gym.make("FrozenLake-v1"), MLP | RACING | {"novelty": True}),
    "board": Kind(DoubleDQN, Snake, MLP | {"planes": True, "scaling": True}),
    "memory": Kind(DoubleDQN, Branches, MLP | {"memory": True}),
    "counting": Kind(DoubleDQN, lambda: gym.make("FrozenLake-v1"), MLP | {"memory": True}),
}
SETTINGS = ("tau", "exploration_decay", "exploration_fraction", "gap_penalty", "mirror", "n_steps", "predict_with")

SMALL = '-n 900 -params buffer_size:100 "policy_kwargs:dict(net_arch=[4])"'
SMALL_CNN = '"policy_kwargs:dict(features_extractor_kwargs=dict(features_dim=4, n_filters=1))"'
# Each run's folder, with the Zoo flags that make it.
RUNS = {
    "ddqn/Banana-v0_1": f"{SMALL} tau:0.01 --env-kwargs wall_friction:False --save-replay-buffer --eval-freq 450",
    "ddqn/CartPole-v1_1": f"{SMALL} normalize:True learning_starts:100",
    "ddqn/FrozenLake-v1_1": f"""{SMALL} learning_starts:100 --env-kwargs "desc:('SF','FG')" """,
    "ddqn/VisualBanana-v0_1": f"-n 900 -params n_envs:1 buffer_size:100 learning_starts:700 {SMALL_CNN}",
    "rainbow/Banana-v0_1": f"{SMALL} n_atoms:5 --save-replay-buffer",
}


def stored_observations(model):
    """The buffer's first observations, so that what follows from them depends on both files."""
    stored, space = model.replay_buffer.observations, model.observation_space
    if isinstance(stored, dict):
        return {key: part[:ROWS, 0].reshape(ROWS, *space[key].shape).copy() for key, part in stored.items()}
    return stored[np.arange(ROWS), 0].reshape(ROWS, *space.shape)


def progress(model):
    return {
        "epsilon": model.exploration_rate,
        "solved_episode": model.solved_episode,
        "steps": model.num_timesteps,
        "updates": model._n_updates,
        "rows": model.replay_buffer.size(),
    }


def reopen(stem):
    kind = KINDS[stem.name]
    model = kind.algorithm.load(stem, kind.make_env())
    model.load_replay_buffer(stem)
    return model


def first_q_values(source):
    """For an episode's first observation, so that they depend on the weights and on the rebuilt environment."""
    model = load_model(source)
    return q_values(model, make_env(model).reset(seed=0)[0]).tolist()


def write_json(path, content):
    path.write_text(json.dumps(content) + "\n")


def write_model(stem):
    algorithm, env, settings, steps = KINDS[stem.name]
    model = algorithm(env=env(), buffer_size=32, learning_starts=4, batch_size=4, seed=0, **settings).learn(steps)
    model.save(stem)
    model.save_replay_buffer(stem)
    observations = stored_observations(model)
    facts = {
        "q_values": q_values(model, observations).tolist(),
        "actions": model.predict(observations, deterministic=True)[0].tolist(),
        "settings": {name: getattr(model, name) for name in SETTINGS},
        "progress": progress(model),
        "continued": progress(reopen(stem).learn(MORE_STEPS, reset_num_timesteps=False)),
    }
    write_json(stem.with_suffix(".json"), facts)


def write_imported(folder):
    th.manual_seed(0)
    network = th.nn.Sequential(th.nn.Linear(37, 4), th.nn.ReLU(), th.nn.Linear(4, 4))
    with tempfile.TemporaryDirectory() as scratch:
        th.save(network.state_dict(), Path(scratch, "checkpoint.pth"))
        import_checkpoint(Path(scratch, "checkpoint.pth")).save(folder / "imported.zip")
    write_json(folder / "imported.json", first_q_values(folder / "imported.zip"))


def write_runs(folder):
    def run(command):
        subprocess.run([sys.executable, "-m", *shlex.split(command)], cwd=folder, check=True)

    for name, flags in RUNS.items():
        algo, env_id = name.removesuffix("_1").split("/")
        run(f"rl_zoo3.train --algo {algo} --env {env_id} --seed 1 -f zoo {flags}")
    run(f"sb3_banana sweep --seeds 1-2 -f sweep {SMALL}")
    (folder / "sweep/.lock").unlink(missing_ok=True)
    for log in (*folder.rglob("command.txt"), *folder.rglob("output.txt")):  # these name the folder of the install
        log.write_text(re.sub(r"/\S*/(?=rl_zoo3/|hyperparams/|python)", "", log.read_text()))
    write_json(folder / "zoo.json", {name: first_q_values(folder / "zoo" / name) for name in RUNS})


if __name__ == "__main__":
    target = HERE / str(FORMAT_VERSION)
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir()
    for kind_name in KINDS:
        write_model(target / kind_name)
    write_imported(target)
    write_runs(target)
