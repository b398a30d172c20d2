"""``sb3-banana doctor``."""

import os
import platform
import sys
import time
from importlib import metadata
from importlib.util import find_spec
from typing import Any

import click

LEARNING_PACKAGES = ("stable-baselines3", "sb3-contrib", "rl_zoo3", "gymnasium", "torch", "numpy", "numba")
PLAYER_PACKAGES = ("grpcio", "protobuf", "mlagents-envs")
EXPECTED = {
    "Banana-v0": """\
Expect a match until the agent lands, at step 5 to 9. The simulator only approximates that landing, bites, wall contacts
and bananas that start on top of each other, and after the first difference the same actions lead to different places.
A difference at step 0 means that this player holds another scene, or draws other layouts.""",
    "VisualBanana-v0": """\
Differences are means over a frame, in levels of 255. JPEG alone makes 2 to 4. The simulator's drawing is not Unity's,
and once the agent has landed, at step 5 to 9, the same actions can lead to different places.""",
}


@click.command()
@click.argument("path", required=False)
@click.option("--env", "env_id", type=click.Choice(list(EXPECTED)), default="Banana-v0", show_default=True)
@click.option("--backend", type=click.Choice(["api4", "mlagents"]), help="The player's kind, if its files don't tell.")
@click.option("--seeds", type=click.IntRange(min=1), default=3, show_default=True, help="How many seeds to compare.")
@click.option("--timeout", type=float, default=60, show_default=True, help="Seconds to wait for the player.")
def doctor(path: str | None, env_id: str, backend: str | None, seeds: int, timeout: float) -> None:
    """Check the install, and compare a real player with the simulator.

    Prints versions, whether the start-up hook is active, and which back end would run. With a player, from PATH or
    from the environment variable, it times the player and plays the same seeds and actions on it and on the simulator.

    \b
    sb3-banana doctor
    sb3-banana doctor ~/Banana_Linux
    sb3-banana doctor ~/VisualBanana_Linux --env VisualBanana-v0
    """
    from sb3_banana.envs.backends import VARIABLES, choose_backend

    _print_row("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    for package in ("sb3-banana", *LEARNING_PACKAGES, *PLAYER_PACKAGES):
        _print_row(package, _version(package))
    _print_row("Zoo hook", _hook_state())
    _print_row("unityagents", _course_client())
    name, build = choose_backend(path, backend, VARIABLES[env_id])
    if build is None:
        _print_row("Back end", f"simulator for {env_id} (for a real player, give its path or set {VARIABLES[env_id]})")
        return
    _print_row("Back end", f"{name} for {env_id}{'' if path else f', from {VARIABLES[env_id]}'}")
    _print_row("Player", str(build.executable))
    _compare_with_simulator(env_id, seeds, executable=build.executable, backend=name, timeout=timeout)


def _print_row(label: str, text: str) -> None:
    click.echo(f"{label:<19}{text}")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _hook_state() -> str:
    if any(type(finder).__module__ == "sb3_banana_hook" for finder in sys.meta_path):
        return "active"
    if os.environ.get("SB3_BANANA_NO_HOOK", "0") not in ("", "0"):
        return "off, because SB3_BANANA_NO_HOOK is set: Zoo will not know --algo ddqn"
    return "missing, so Zoo will not know --algo ddqn: install the package with pip, rather than through PYTHONPATH"


def _course_client() -> str:
    """Which package the course's ``import unityagents`` gets."""
    spec = find_spec("unityagents")
    if spec is None:
        return "missing without the hook: import sb3_banana.unityagents instead"
    is_ours = spec.origin is None or spec.name != "unityagents"
    return "offered by sb3-banana" if is_ours else f"the one in {spec.origin}, which hides sb3-banana's"


def _compare_with_simulator(env_id: str, seeds: int, **player_options: Any) -> None:
    import gymnasium as gym

    from sb3_banana.analysis import parity

    start = time.perf_counter()
    with gym.make(env_id, **player_options) as player, gym.make(env_id, backend="simulator") as simulator:
        _print_row("Launch", f"{time.perf_counter() - start:.2f} s")
        same_task = player.get_wrapper_attr("is_banana")
        episodes = []
        for seed in range(seeds):
            player.action_space.seed(seed)
            actions = [action if same_task else player.action_space.sample() for action in parity.random_actions(seed)]
            episodes.append(episode := parity.play(player, seed, actions))
            if same_task:
                twin = parity.play(simulator, seed, actions)
                _print_parity(seed, parity.compare(episode, twin), episode.rewards.sum(), twin.rewards.sum())
    steps = sum(len(episode.rewards) - 1 for episode in episodes)
    speed = steps / sum(episode.step_seconds for episode in episodes)
    reset = sum(episode.reset_seconds for episode in episodes) / seeds
    _print_row("Speed", f"{speed:,.0f} steps a second over {steps:,} steps; {reset:.2f} s for a reset with a seed")
    other = f"none: this is not Banana but a task with {player.observation_space}, {player.action_space}"
    if same_task:
        click.echo(f"\n{EXPECTED[env_id]}")
    else:
        _print_row("Comparison", other)


def _print_parity(seed: int, parity: Any, player_score: float, simulator_score: float) -> None:
    step, gaps = parity.parting_step, parity.gaps
    if step is None:
        _print_row(f"Seed {seed}", f"they agree for all {len(gaps)} steps; the largest difference is {gaps.max():.2g}")
    else:
        _print_row(f"Seed {seed}", f"they part at step {step}: {parity.parting}")
        before = f"at most {gaps[:step].max():.2g} before that, and " if step else ""
        _print_row("", f"difference per step: {before}{gaps.mean():.2g} on average over the episode")
    _print_row("", f"score {player_score:g} on the player, {simulator_score:g} in the simulator")
