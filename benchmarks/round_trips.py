"""Round trips a second to the API-4 stand-in player: our client against unityagents 0.4.0.

python -m benchmarks.round_trips PYTHON

PYTHON is that of an environment that holds tests/unity/peer-requirements.txt.
"""

import argparse
import statistics
import tempfile
from importlib import import_module
from pathlib import Path

import gymnasium as gym

from benchmarks.common import describe_machine, print_table
from sb3_banana.analysis.parity import play, random_actions

EPISODES = 5  # per round, of which the first is left out as a warm-up
ROUNDS = 3
TARGET_RATIO = 1.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", metavar="PYTHON", type=Path)
    python = parser.parse_args().python
    peer, stand_ins = import_module("tests.unity.peer"), import_module("tests.unity.stand_ins")  # untyped
    actions = random_actions(0)
    ours: list[float] = []
    theirs: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        executable = stand_ins.make_player(folder)
        for _ in range(ROUNDS):  # in turns, so that a change in the machine's load meets both
            with gym.make("Banana-v0", executable=executable) as env:
                episodes = [play(env, seed, actions) for seed in (0, *[None] * (EPISODES - 1))]
            ours += [len(actions) / episode.step_seconds for episode in episodes[1:]]
            results = peer.play(python, executable, 0, [actions] * EPISODES)
            theirs += [len(actions) / result["seconds"] for result in results[1:]]

    print(describe_machine("grpcio", "protobuf"))
    print_table(
        ["Client", "Round trips a second (median episode)", "Slowest", "Fastest"],
        [
            [name, *(f"{summary(rates):,.0f}" for summary in (statistics.median, min, max))]
            for name, rates in (("sb3-banana, through gym.make", ours), ("unityagents 0.4.0, protobuf 3.20.3", theirs))
        ],
    )
    print(f"Ratio: {statistics.median(ours) / statistics.median(theirs):.2f} (target: at least {TARGET_RATIO})")


if __name__ == "__main__":
    main()
