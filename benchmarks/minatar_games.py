"""The ``MinAtar`` entry on all five games, beside the published scores of DQN. It needs the minatar extra.

python -m benchmarks.minatar_games [--algos ddqn] [--games Breakout] [--seeds 9 10] [--folder runs/minatar]

Finished runs in the folder are reused.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch as th

from benchmarks.common import cpu_seconds, describe_machine, mean_score, print_table, remembered, zoo_run
from benchmarks.untuned_tasks import registered
from sb3_banana.agents.models import load_model

# A DQN with a convolution after 4 million steps, as the ARQ paper (ICLR 2026) reports it. We have them second-hand.
PUBLISHED = {"Breakout": 27.1, "Asterix": 13.6, "Freeway": 55.9, "Seaquest": 38.0, "SpaceInvaders": 188.0}
EPISODES = 100


def greedy_score(run: Path, env_id: str) -> float:
    model = load_model(run)
    return mean_score(
        partial(registered, env_id), lambda seen, _: model.predict(np.array(seen), deterministic=True)[0], EPISODES
    )


def result(folder: Path, algo: str, game: str, seed: int) -> tuple[float, float]:
    """The final agent's score, and the CPU minutes of the whole Zoo command."""
    env_id = f"MinAtar/{game}-v1"
    run = zoo_run(folder / game / algo, algo, env_id, seed)
    return remembered(run / "score.json", partial(greedy_score, run, env_id)), cpu_seconds(run) / 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--algos", nargs="+", default=["ddqn"])
    parser.add_argument("--games", nargs="+", choices=PUBLISHED, default=PUBLISHED)
    parser.add_argument("--seeds", nargs="+", type=int, default=[9, 10], help="tuning saw 1 to 8, and 101")
    parser.add_argument("--folder", type=Path, default=Path("runs/minatar"))
    args = parser.parse_args()
    th.set_num_threads(1)
    rows = [["Published DQN", *(PUBLISHED[game] for game in args.games), ""]]
    for algo in args.algos:
        runs = np.array([[result(args.folder, algo, game, seed) for seed in args.seeds] for game in args.games])
        scores, minutes = runs[..., 0], runs[..., 1]
        cells = [f"**{each.mean():.1f}** ({', '.join(f'{score:.1f}' for score in each)})" for each in scores]
        rows.append([f"`{algo}`", *cells, f"{minutes.min():.1f} to {minutes.max():.1f}"])
    print(describe_machine("minatar"))
    print_table(["Score", *args.games, "CPU minutes a run"], rows)


if __name__ == "__main__":
    main()
