"""The shipped agents: ``NAME.npz`` holds the weights and ``NAME.json`` the rest, so that neither is a pickle."""

import json
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_banana.checks import algorithms
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.storage.saving import check_format

AGENTS = Path(__file__).parent / "shipped"


def pretrained_names() -> list[str]:
    return sorted(path.stem for path in AGENTS.glob("*.json"))


def algorithm_class(name: str) -> type[DoubleDQN]:
    """The class of ours that a file names as its ``algorithm``."""
    for algorithm in algorithms().values():
        if algorithm.__name__ == name:
            return algorithm
    raise ValueError(f"This sb3-banana has no algorithm {name!r}. Upgrade it.")


def load_pretrained(name: str, device: th.device | str = "auto") -> DoubleDQN:
    """Load a shipped agent, such as ``"ddqn"``, as a ``DoubleDQN`` or a ``Rainbow``. ``make_env`` gives its env."""
    if name not in pretrained_names():
        raise ValueError(f"No shipped agent is called {name!r}. There are: {', '.join(pretrained_names())}.")
    description = json.loads((AGENTS / f"{name}.json").read_bytes(), object_hook=_decode)
    check_format(name, description["format_version"])
    with np.load(AGENTS / f"{name}.npz") as archive:
        arrays = dict(archive)
    low, high = arrays.pop("observation_low"), arrays.pop("observation_high")
    model = build_model(
        algorithm_class(description["algorithm"]),
        description["policy"],
        spaces.Box(low, high, dtype=low.dtype.type),
        spaces.Discrete(description["n_actions"]),
        description["attributes"],
        device=device,
        **description["arguments"],
    )
    set_weights(model, {key: th.from_numpy(array) for key, array in arrays.items()})
    return model


def build_model(
    algorithm: type[DoubleDQN],
    policy: Any,
    observation_space: spaces.Space,
    action_space: spaces.Discrete,
    attributes: dict[str, Any],
    **arguments: Any,
) -> DoubleDQN:
    """A new model with no environment, made as SB3's ``load`` makes one: ``attributes`` stand for those of a zip."""
    model = algorithm(policy, None, _init_setup_model=False, **arguments)
    model.observation_space, model.action_space, model.n_envs = observation_space, action_space, 1
    vars(model).update(attributes)
    model._setup_model()
    return model


def set_weights(model: DoubleDQN, weights: dict[str, th.Tensor]) -> None:
    model.q_net.load_state_dict(weights)
    model.q_net_target.load_state_dict(weights)


def _decode(entry: dict[str, Any]) -> Any:
    if "train_freq" in entry:
        entry["train_freq"] = tuple(entry["train_freq"])
    return resolve_name(entry["class"]) if entry.keys() == {"class"} else entry
