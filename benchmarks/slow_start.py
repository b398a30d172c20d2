"""Why Rainbow, with the class's own settings and a fixed support, starts slowly on some seeds of Banana-v0.

python -m benchmarks.slow_start [--arms ...] [--seeds ...] [--folder runs/slow_start]

Each arm changes one thing. Finished runs in the folder are reused.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch as th

from benchmarks.common import describe_machine, print_table, remembered
from sb3_banana import Rainbow
from sb3_banana.sim.scene import Action

STEPS, LAST_STEPS, EPISODE_STEPS = 45_000, 9000, 300
FIXED = {"v_min": -2, "v_max": 10}
ARMS: dict[str, dict[str, Any]] = {
    "fixed": FIXED,
    "no-priorities": {**FIXED, "prioritized": False},
    "epsilon": {**FIXED, "exploration_fraction": 0.5},
    "centred": {"v_min": -6, "v_max": 6},  # atoms as far apart, but the first Q-values are near 0
    "growing": {},
}


def measure(settings: dict[str, Any], seed: int) -> dict[str, float]:
    """Train, and look at the last steps."""
    model = Rainbow("MlpPolicy", "Banana-v0", seed=seed, **settings).learn(STEPS)
    buffer, last = model.replay_buffer, slice(STEPS - LAST_STEPS, STEPS)
    states = th.as_tensor(buffer.observations[last, 0])
    with th.no_grad():
        q_values = model.q_net(states)
        noisy = th.cat([model.q_net(part, noise=True) for part in states.chunk(100)])  # a pass draws its noise once
    counts = np.bincount(buffer.actions[last].ravel(), minlength=len(Action))
    best, second = q_values.topk(2).values.T
    return {
        "Score": float(buffer.rewards[last].mean() * EPISODE_STEPS),
        "Rarer turn, % of steps": 100 * min(counts[Action.LEFT], counts[Action.RIGHT]) / LAST_STEPS,
        "Q-value": best.mean().item(),
        "Median gap": (best - second).median().item(),
        "Changed by noise, %": 100 * (noisy.argmax(dim=1) != q_values.argmax(dim=1)).float().mean().item(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(101, 107))
    parser.add_argument("--folder", type=Path, default=Path("runs/slow_start"))
    args = parser.parse_args()
    th.set_num_threads(1)
    rows = []
    for arm in args.arms:
        runs = [
            remembered(args.folder / f"{arm}-{seed}.json", partial(measure, ARMS[arm], seed)) for seed in args.seeds
        ]
        names = list(runs[0])
        each = [", ".join(f"{run[name]:.1f}" for run in runs) for name in names[:2]]
        rows.append([arm, *each, *(f"{np.mean([run[name] for run in runs]):.2f}" for name in names[2:])])
    print(describe_machine())
    print_table(["Arm", *names], rows)


if __name__ == "__main__":
    main()
