"""The shipped agents: ``NAME.npz`` holds the weights and ``NAME.json`` the rest, so that neither is a pickle."""

import inspect
import io
import json
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_banana.ddqn import DoubleDQN
from sb3_banana.ddqn.env_record import RECORDED_ATTRIBUTES
from sb3_banana.ddqn.saving import FORMAT_VERSION, check_format

AGENTS = Path(__file__).parent / "shipped"
_ALGORITHM_HOMES = {"DoubleDQN": "sb3_banana.ddqn", "Rainbow": "sb3_banana.rainbow"}
_KEPT_ATTRIBUTES = (*RECORDED_ATTRIBUTES, "exploration_rate", "num_timesteps")
# Arguments that describe one training session rather than the agent.
_SESSION_ARGUMENTS = {"policy", "env", "device", "seed", "verbose", "tensorboard_log", "stop_when_solved"}


def pretrained_names() -> list[str]:
    return sorted(path.stem for path in AGENTS.glob("*.json"))


def algorithm_class(name: str) -> Any:
    if name not in _ALGORITHM_HOMES:
        raise ValueError(f"This sb3-banana has no algorithm {name!r}. Upgrade it.")
    return getattr(import_module(_ALGORITHM_HOMES[name]), name)


def load_pretrained(name: str, device: th.device | str = "auto") -> Any:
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
        device=device,
        **description["arguments"],
    )
    set_weights(model, {key: th.from_numpy(array) for key, array in arrays.items()})
    vars(model).update(description["attributes"])
    return model


def build_model(
    algorithm: Any, policy: Any, observation_space: spaces.Space, action_space: spaces.Space, **arguments: Any
) -> Any:
    """A new model with no environment, made in the way that SB3's ``load`` makes one."""
    model = algorithm(policy, None, _init_setup_model=False, **arguments)
    model.observation_space, model.action_space, model.n_envs = observation_space, action_space, 1
    model._setup_model()
    return model


def set_weights(model: Any, weights: dict[str, th.Tensor]) -> None:
    model.q_net.load_state_dict(weights)
    model.q_net_target.load_state_dict(weights)


def pack(model: Any, provenance: dict[str, Any], half: bool = False) -> tuple[bytes, bytes]:
    """The contents of ``NAME.json`` and ``NAME.npz`` for a model that was loaded from a zip.

    :param provenance: How the model was made, for readers of the JSON.
    :param half: Store the weights as float16, which halves the file and changes the Q-values slightly.
    """
    if not isinstance(model, DoubleDQN) or not isinstance(model.observation_space, spaces.Box):
        raise ValueError("Only a DoubleDQN or a Rainbow with Box observations can be shipped.")
    ancestors = (base for base in type(model).__mro__ if issubclass(base, DoubleDQN))
    names = {name for base in ancestors for name in inspect.signature(base).parameters}
    arguments = {name: vars(model)[name] for name in sorted((names - _SESSION_ARGUMENTS) & vars(model).keys())}
    arguments["learning_rate"] = model.lr_schedule(1)
    arguments["train_freq"] = [model.train_freq.frequency, model.train_freq.unit.value]  # type: ignore[union-attr]
    description = {
        "format_version": FORMAT_VERSION,
        **provenance,
        "algorithm": type(model).__name__,
        "policy": model.policy_class,
        "n_actions": model.action_space.n,  # type: ignore[attr-defined]
        "arguments": arguments,
        "attributes": {name: getattr(model, name) for name in _KEPT_ATTRIBUTES},
    }
    weights = {
        key: (tensor.half() if half and tensor.is_floating_point() else tensor).cpu().numpy()
        for key, tensor in model.q_net.state_dict().items()
    }
    archive = io.BytesIO()
    bounds = {"observation_low": model.observation_space.low, "observation_high": model.observation_space.high}
    np.savez_compressed(archive, **bounds, **weights)  # type: ignore[arg-type]
    return (json.dumps(description, indent=2, default=_encode) + "\n").encode(), archive.getvalue()


def _encode(value: Any) -> Any:
    if isinstance(value, type):
        return {"class": f"{value.__module__}:{value.__qualname__}"}
    if isinstance(value, np.generic):
        return value.item()
    raise ValueError(f"The setting {value!r} cannot be written as JSON.")


def _decode(entry: dict[str, Any]) -> Any:
    if "train_freq" in entry:
        entry["train_freq"] = tuple(entry["train_freq"])
    return resolve_name(entry["class"]) if entry.keys() == {"class"} else entry
