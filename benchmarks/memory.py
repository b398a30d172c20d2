"""Tasks that need memory, and actions with several branches.

    python -m benchmarks.memory [TASK ...] [--seeds 22 23] [--ppo]

Each model is ``make_model(task, memory=True)`` with no other setting, and the switches get no memory. A score is the
mean of 200 greedy episodes. The results are kept in a folder, and a run that is there already is not repeated.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from popgym import envs as popgym
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.common import FIRST_EPISODE_SEED, describe_machine, print_table, remembered
from sb3_banana import make_model
from sb3_banana.agents.episodes import Episode, play_together

EPISODES = 200
# Those of ppo_lstm.yml, with a constant learning rate, since the length of the run is not known in advance.
PPO_LSTM: dict[str, Any] = {"n_steps": 64, "batch_size": 256, "n_epochs": 4, "gamma": 0.95, "gae_lambda": 0.9}
PPO_LSTM |= {"ent_coef": 0.01, "learning_rate": 0.0015, "policy_kwargs": {"net_arch": [64], "lstm_hidden_size": 64}}


class Switches(gym.Env):
    """Each step shows a reading for each switch, and pays the share of switches that match the sign of theirs."""

    def __init__(self, count: int = 9) -> None:
        self.observation_space, self.action_space = spaces.Box(-1, 1, (count,)), spaces.MultiBinary(count)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.steps = 0
        return self._read(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.steps += 1
        reward = float(np.mean(action == (self.readings > 0))) / 20
        return self._read(), reward, False, self.steps == 20, {}

    def _read(self) -> np.ndarray:
        self.readings = self.np_random.uniform(-1, 1, self.observation_space.shape).astype(np.float32)
        return self.readings


# Each task, with its number of steps.
TASKS: dict[str, tuple[Callable[[], gym.Env], int]] = {
    "RepeatPrevious": (popgym.RepeatPreviousEasy, 20_000),
    "PositionOnlyCartPole": (popgym.PositionOnlyCartPoleEasy, 150_000),
    "NoisyPositionOnlyCartPole": (popgym.NoisyPositionOnlyCartPoleEasy, 200_000),
    "CountRecall": (popgym.CountRecallEasy, 150_000),
    "MineSweeper": (popgym.MineSweeperEasy, 800_000),
    "Switches": (Switches, 40_000),
    "Banana": (partial(gym.make, "Banana-v0"), 600_000),
}


def score(model: Any, make: Callable[[], gym.Env]) -> float:
    """On the bare task, so the memory is the one that ``predict`` carries in its state."""
    episodes = [Episode(make(), FIRST_EPISODE_SEED + index) for index in range(EPISODES)]
    for _ in play_together(model, episodes):
        pass
    return float(np.mean([episode.score for episode in episodes]))


def ours(name: str, seed: int, steps: int) -> dict[str, float]:
    make = TASKS[name][0]
    make_model(make(), memory=name != "Switches", learning_starts=50).learn(100)  # loads the compiled code
    start = time.process_time()
    model = make_model(make(), memory=name != "Switches", seed=seed).learn(steps)
    return {"seconds": time.process_time() - start, "steps": steps, "score": score(model, make), "gamma": model.gamma}


def ppo_lstm(name: str, seed: int, seconds: float) -> dict[str, float]:
    make, start = TASKS[name][0], time.process_time()
    model = RecurrentPPO("MlpLstmPolicy", make_vec_env(make, 16, seed), seed=seed, **PPO_LSTM)
    model.learn(10**9, callback=lambda *_: time.process_time() - start < seconds)
    seconds = time.process_time() - start
    return {"seconds": seconds, "steps": model.num_timesteps, "score": score(model, make), "gamma": model.gamma}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[22, 23], help="tuning saw 1 to 21")
    parser.add_argument("--steps", type=int, help="in place of each task's own number")
    parser.add_argument("--ppo", action="store_true", help="also train ppo_lstm, for as many CPU seconds")
    parser.add_argument("--folder", type=Path, default=Path("logs/memory"))
    args, rows = parser.parse_args(), []
    for name in args.tasks:
        steps = args.steps or TASKS[name][1]
        for seed in args.seeds:
            stem = args.folder / f"{name}-{steps}-{seed}"
            runs = {"ddqn": remembered(Path(f"{stem}.json"), partial(ours, name, seed, steps))}
            if args.ppo:
                rival = partial(ppo_lstm, name, seed, runs["ddqn"]["seconds"])
                runs["ppo_lstm"] = remembered(Path(f"{stem}-ppo.json"), rival)
            for algo, run in runs.items():
                rows.append(
                    [name, algo, seed, run["steps"], run["gamma"], f"{run['score']:.3f}", f"{run['seconds']:.0f}"]
                )
    print(describe_machine("popgym"))
    print_table(["Task", "Algorithm", "Seed", "Steps", "gamma", "Score", "CPU seconds"], rows)


if __name__ == "__main__":
    main()
