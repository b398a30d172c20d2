"""Whether a run that is cut into pieces learns as well as an uncut one, and whether -i harms an imported agent.

python -m benchmarks.continuing                      the default settings on the simulator, in pieces
python -m benchmarks.continuing imported.zip ...     agents from `sb3-banana import`, before and after -i
"""

import argparse
import io
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

from rl_zoo3.train import train
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes

from benchmarks.common import describe_machine, print_table
from sb3_banana import DoubleDQN, evaluate

SEEDS = range(1, 4)
STEPS = 180_000
STEPS_AFTER_IMPORT = 15_000
GREEDY_EPISODES = 200


def zoo(folder: str, seed: int, steps: int, start: Path | None = None) -> Path:
    """Run Zoo's ``train`` in this process, and return the zip."""
    logs = Path(tempfile.mkdtemp(dir=folder))
    arguments = ["train", "--algo", "ddqn", "--env", "Banana-v0", "--eval-freq", -1, "-f", logs]
    arguments += ["--seed", seed, "-n", steps, *(["-i", start] if start else [])]
    with patch.object(sys, "argv", list(map(str, arguments))), redirect_stdout(io.StringIO()):
        train()
    return logs / "ddqn/Banana-v0_1/Banana-v0.zip"


def through_zoo(folder: str, seed: int, pieces: int) -> Path | None:
    saved = None
    for piece in range(pieces):
        saved = zoo(folder, seed + 1000 * piece, STEPS // pieces, saved)
    return saved


def in_python(seed: int, one_episode: bool) -> DoubleDQN:
    model = DoubleDQN("MlpPolicy", "Banana-v0", predict_with="target", seed=seed)
    while model.num_timesteps < STEPS:
        model.learn(10_000, StopTrainingOnMaxEpisodes(1) if one_episode else None, reset_num_timesteps=False)
    return model


def score(model: DoubleDQN | Path | None) -> str:
    assert model is not None
    return f"{evaluate(model, GREEDY_EPISODES).mean:.2f}"


def pieces(folder: str) -> None:
    ways = {
        "Uncut": lambda seed: through_zoo(folder, seed, 1),
        "Three runs with `-i`, and no saved buffer": lambda seed: through_zoo(folder, seed, 3),
        "10,000 steps a call of `learn`": lambda seed: in_python(seed, one_episode=False),
        "One episode a call of `learn`": lambda seed: in_python(seed, one_episode=True),
    }
    rows = ([name, *(score(way(seed)) for seed in SEEDS)] for name, way in ways.items())
    print_table([f"{STEPS:,} steps", *(f"Seed {seed}" for seed in SEEDS)], rows)


def imported(folder: str, paths: list[Path]) -> None:
    rows = (
        [path.name, score(path), *(score(zoo(folder, seed, STEPS_AFTER_IMPORT, path)) for seed in SEEDS)]
        for path in paths
    )
    print_table(["Agent", "Before", *(f"After, seed {seed}" for seed in SEEDS)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zips", nargs="*", type=Path)
    args = parser.parse_args()
    print(describe_machine(), f"\nEach score is the mean of {GREEDY_EPISODES} greedy episodes.\n")
    with tempfile.TemporaryDirectory() as folder:
        if args.zips:
            imported(folder, args.zips)
        else:
            pieces(folder)


if __name__ == "__main__":
    main()
