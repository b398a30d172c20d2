"""A script for either client: ``observe_client.py PLAYER STEPS`` writes all that it sees to result.json."""

import json
import socket
import sys
from pathlib import Path

import numpy as np
import unityagents
from unityagents import UnityEnvironment
from unityagents.brain import BrainInfo, BrainParameters
from unityagents.exception import UnityException

ENV_ATTRIBUTES = "academy_name brain_names brains external_brain_names global_done logfile_path number_brains"
ENV_ATTRIBUTES += " number_external_brains"
# The ways in which course code writes an action.
FORMS = (int, float, np.int64, np.float64, lambda a: [a], lambda a: np.array([[a]]), lambda a: {"BananaBrain": a})


def describe(value):
    """Its type and its contents, all the way down."""
    if isinstance(value, np.ndarray):
        return ["ndarray", str(value.dtype), value.shape, value.flags.writeable, value.tobytes().hex()]
    if isinstance(value, BrainInfo | BrainParameters):
        return [type(value).__name__, describe(vars(value))]
    if isinstance(value, dict):
        return {key: describe(item) for key, item in value.items()}
    if isinstance(value, list) or "Repeated" in type(value).__name__:  # the original leaves one protobuf list as it is
        return ["list", *map(describe, value)]
    return [type(value).__name__, value]


def outcome(function, *arguments, **keywords):
    try:
        return describe(function(*arguments, **keywords))
    except UnityException as error:
        return [ancestor.__name__ for ancestor in type(error).__mro__]


def observe(player, steps):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free_port = probe.getsockname()[1]
    env = UnityEnvironment(file_name=player, seed=5, base_port=free_port, no_graphics=True)
    seen = {name: describe(getattr(env, name)) for name in ENV_ATTRIBUTES.split()}
    seen["step before reset"] = outcome(env.step, 0)
    actions = np.random.default_rng(0).choice(4, steps, p=[0.7, 0.05, 0.15, 0.1]).tolist()
    for episode in (1, 2):
        seen[f"episode {episode}"] = [outcome(env.reset, train_mode=True), describe(env.global_done)]
        for step, action in enumerate(actions):
            seen[f"step {episode}.{step}"] = [outcome(env.step, FORMS[step % 7](action)), describe(env.global_done)]
    seen["step after the end"] = outcome(env.step, 0)
    seen["unknown reset parameter"] = outcome(env.reset, config={"gravity": 1})
    seen["reset for watching"] = outcome(env.reset, False, {}, 3)
    for action in (None, 7, -1, 2.5, True, [], [0, 1], np.zeros((1, 4)), {"Brain": 0}, {}):
        moment = f"action {action!r}"  # first, because the original writes into a dict that it is given
        seen[moment] = outcome(env.step, action)
    seen["memory and text"] = outcome(env.step, 1, memory=[0.1, 2], text_action="hello")
    seen["memory for another brain"] = outcome(env.step, 1, memory={"Brain": [1]})
    seen["two texts"] = outcome(env.step, 1, text_action=["one", "two"])
    seen["close"] = outcome(env.close)
    seen["step after close"], seen["reset after close"] = outcome(env.step, 0), outcome(env.reset)
    return seen


if __name__ == "__main__":
    result = {"client": unityagents.__name__, "seen": observe(sys.argv[1], int(sys.argv[2]))}
    Path("result.json").write_text(json.dumps(result), encoding="utf-8")
