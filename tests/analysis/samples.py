"""Small models, checkpoints and runs for the tests of the tools."""

import json
from collections import OrderedDict
from itertools import pairwise

import gymnasium as gym
import numpy as np
import torch as th
import yaml
from click.testing import CliRunner
from torch import nn

from sb3_banana import DoubleDQN
from sb3_banana.cli import main
from sb3_banana.envs.banana import BananaEnv


def small_model(env="Banana-v0", algorithm=DoubleDQN, policy="MlpPolicy", **settings):
    settings = {"buffer_size": 200, "seed": 1, "policy_kwargs": {"net_arch": [16]}} | settings
    return algorithm(policy, gym.make(env) if isinstance(env, str) else env, **settings)


def stack(*sizes, activation=nn.ReLU, bias=True):
    layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair, bias=bias), activation())]
    return nn.Sequential(*layers[:-1])


def observations(count=32):
    return np.random.default_rng(0).uniform(-1, 1, (count, 37)).astype(np.float32)


def outputs(network, inputs):
    with th.no_grad():
        return network(th.as_tensor(inputs)).numpy()


def record_actions(monkeypatch):
    """A list that grows by every action that a Banana environment is given."""
    taken, step = [], BananaEnv.step
    monkeypatch.setattr(BananaEnv, "step", lambda env, action: taken.append(int(action)) or step(env, action))
    return taken


def monitor_text(scores, times=None, t_start=1000.0, env_id="Banana-v0"):
    times = range(1, len(scores) + 1) if times is None else times
    rows = "".join(f"{float(score)},300,{time}\n" for score, time in zip(scores, times, strict=True))
    return f"#{json.dumps({'t_start': t_start, 'env_id': env_id})}\nr,l,t\n{rows}"


def write_run(folder, scores, seed=1, algo="ddqn", backend=None, args=None, **config):
    """A run folder as Zoo writes it, without a model."""
    (folder / "Banana-v0").mkdir(parents=True)
    (folder / "0.monitor.csv").write_text(monitor_text(scores))
    args = OrderedDict(algo=algo, env="Banana-v0", seed=seed, backend=backend) | (args or {})
    (folder / "Banana-v0" / "args.yml").write_text(yaml.dump(args))
    (folder / "Banana-v0" / "config.yml").write_text(yaml.dump(OrderedDict(config)))
    return folder


def solving_at(episode, length=400):
    """Scores whose mean of 100 first reaches 13 at ``episode``."""
    return [0] * (episode - 100) + [13] * (length - episode + 100)


def cli(*arguments):
    """Run a command in this process. An error that would show a traceback is raised."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
