"""What each of Rainbow's extensions does on Banana-v0 (the simulator), next to the agents without them.

    python -m benchmarks.ablation [--folder logs/ablation] [--seeds 1 2 3 4 5] [--arms dueling noisy] [--no-report]

It trains seed by seed and skips finished runs, so it can be stopped and started again, or be split over several
terminals by ``--seeds``. Then it prints the table of docs/rainbow.md and draws the plot.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.common import zoo_run

STEPS = 200_100  # 667 whole episodes
# Epsilon as in dqn.yml and qrdqn.yml. With ddqn.yml's slower decay, the schedule alone sets the solving episode.
EPSILON = {"exploration_fraction": 0.2, "exploration_decay": None}
ALL_OFF = {"n_steps": 1, "dueling": False, "prioritized": False, "noisy": False, "n_atoms": 1}


class Arm(NamedTuple):
    label: str
    algo: str
    changes: dict[str, Any]  # to the algorithm's shipped YAML


ARMS = {
    "dqn": Arm("SB3's DQN", "dqn", {}),
    "qrdqn": Arm("QR-DQN", "qrdqn", {}),
    "vanilla": Arm("ddqn, vanilla", "ddqn", {**EPSILON, "target_rule": "vanilla"}),
    "double": Arm("ddqn, double", "ddqn", {**EPSILON, "target_rule": "double"}),
    "randomized": Arm("ddqn, randomized", "ddqn", EPSILON),
    "shipped": Arm("ddqn as shipped (slow epsilon)", "ddqn", {}),
    "n_steps": Arm("double + 3-step returns", "ddqn", {**EPSILON, "target_rule": "double", "n_steps": 3}),
    "dueling": Arm("double + dueling", "rainbow", {**ALL_OFF, **EPSILON, "dueling": True}),
    "prioritized": Arm("double + prioritized", "rainbow", {**ALL_OFF, **EPSILON, "prioritized": True}),
    "noisy": Arm("double + noisy (no epsilon)", "rainbow", {**ALL_OFF, "noisy": True}),
    "c51": Arm("double + C51", "rainbow", {**ALL_OFF, **EPSILON, "n_atoms": 51}),
    "rainbow": Arm("Rainbow as shipped (no epsilon)", "rainbow", {}),
}


def train(folder: Path, name: str, seed: int) -> Path:
    changes = [f"{setting}:{value!r}" for setting, value in ARMS[name].changes.items()]
    arguments = ["-n", str(STEPS), *(["-params", *changes] if changes else [])]
    return zoo_run(folder / name, ARMS[name].algo, "Banana-v0", seed, *arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("logs/ablation"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--no-report", action="store_true", help="only train")
    args = parser.parse_args()

    folders: dict[str, list[Path]] = {name: [] for name in args.arms}
    for seed in args.seeds:
        for name in args.arms:
            folders[name].append(train(args.folder, name, seed))
            print(f"Finished {name}, seed {seed}", flush=True)


if __name__ == "__main__":
    main()
