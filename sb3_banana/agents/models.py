"""Loading whatever a user calls an agent, and reading its Q-values."""

import inspect
import pickle
import warnings
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from sb3_banana.agents.adapters import FunctionAgent, NetworkAgent
from sb3_banana.agents.checkpoints import import_checkpoint
from sb3_banana.agents.pretrained import algorithm_class, load_pretrained, pretrained_names
from sb3_banana.agents.zoo_files import find_final_model, read_zoo_file
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.ddqn.env_record import describe_normalization, recorded_options
from sb3_banana.ddqn.saving import read_settings, unpickle

ModelSource = BaseAlgorithm | str | Path | th.nn.Module | Callable[[Any], Any]
# Acting needs no replay, and a pixel agent's own buffer would ask for gigabytes.
_UNUSED_BUFFER_SIZE = 256
IMPORT_ADVICE = "If the module is yours, run `python -m sb3_banana` from its folder, or add that folder to PYTHONPATH."


def load_model(source: ModelSource, env_id: str | None = None, trust: bool = False) -> Any:
    """Load an agent for acting, on the CPU. It has SB3's ``predict``, and the attributes that ``make_env`` reads.

    :param source: Any SB3 algorithm's zip, a Zoo run folder, a course checkpoint or the name of a shipped agent. A
        model is returned as it is, and a function or a torch module is given a ``predict``.
    :param env_id: The environment, for a zip that does not name it.
    :param trust: Whether a zip or a run folder may run the code that is stored in it.
    """
    if not isinstance(source, str | Path):
        return _as_agent(source)
    if is_checkpoint(source):
        model = import_checkpoint(source)
    else:
        path = find_zip(source)
        model = load_pretrained(str(source), device="cpu") if path is None else _load_zip(path)
    model.env_id = env_id or model.env_id
    return model


def _as_agent(agent: Any) -> Any:
    if isinstance(agent, BaseAlgorithm | BasePolicy | FunctionAgent | NetworkAgent):
        return agent
    if isinstance(agent, th.nn.Module):
        return NetworkAgent(agent)
    if callable(agent) and not isinstance(agent, type):
        return FunctionAgent(agent)
    raise ValueError(
        f"This {type(agent).__name__} is not an agent. Give a function from an observation to an action (such as "
        "agent.act), a torch module that returns Q-values, an SB3 model, or the path of a saved model or checkpoint."
    )


def is_checkpoint(source: str | Path) -> bool:
    """Whether ``source`` is a file, and no SB3 zip by its name or its content."""
    path = Path(source)
    if source in pretrained_names() or not path.is_file() or path.suffix.lower() == ".zip":
        return False
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return "data" not in archive.namelist()
    return True


def _load_zip(path: Path) -> Any:
    try:
        with warnings.catch_warnings():
            # For a class that its module lacks, SB3 only warns, and then builds another network.
            warnings.filterwarnings("error", "Could not deserialize object policy_", UserWarning)
            algorithm = _algorithm_of(path, read_settings(path))
            model = algorithm.load(path, device="cpu", buffer_size=_UNUSED_BUFFER_SIZE, seed=None)
        if not isinstance(model, DoubleDQN):
            vars(model).update(_record_from_run(path.parent))
    except (ImportError, UserWarning) as error:
        cause = error if isinstance(error, ImportError) else error.__context__ or error
        raise ValueError(f"{path} needs code that cannot be imported: {cause}. {IMPORT_ADVICE}") from error
    return model


def find_zip(source: str | Path) -> Path | None:
    """The zip that ``source`` names, or None for a shipped agent, whose name wins over a folder such as ``ddqn``."""
    if isinstance(source, str) and source in pretrained_names():
        return None
    path = Path(source)
    if path.is_file():
        return path
    # The suffix may be left out, unless the name is a folder of runs: a zip of that name is then only its archive.
    if Path(f"{path}.zip").is_file() and not any(path.rglob("*/args.yml")):
        return Path(f"{path}.zip")
    if not path.is_dir():
        names = ", ".join(pretrained_names())
        raise FileNotFoundError(f"{source} is not a zip, a checkpoint, a Zoo run folder or a shipped agent ({names}).")
    runs = sorted({args.parent.parent for args in path.rglob("args.yml")})
    final = find_final_model(runs[0]) if len(runs) == 1 else None
    if final is not None:
        return final
    if len(runs) > 1:
        raise ValueError(f"{path} holds {len(runs)} runs. Name one, such as {runs[-1]}.")
    zips = ", ".join(map(str, sorted((runs[0] if runs else path).glob("*.zip"))[:5]))
    advice = f"Name one of its zips: {zips}." if zips else "It holds no zip."
    raise FileNotFoundError(f"{path} is not the folder of a finished Zoo run. {advice}")


def _algorithm_of(path: Path, settings: dict[str, Any]) -> type[BaseAlgorithm]:
    if "algorithm" in settings:
        return algorithm_class(settings["algorithm"])
    from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO

    # A stock zip does not name its algorithm. Its policy does, and the saved settings tell PPO from A2C.
    stock: list[Any] = [DQN, QRDQN, A2C, PPO, TRPO, RecurrentPPO, MaskablePPO, DDPG, TD3, SAC, TQC, CrossQ, ARS]
    for policy in (unpickle(settings, "policy_class") or object).__mro__:
        if users := [algorithm for algorithm in stock if policy in algorithm.policy_aliases.values()]:
            return max(users, key=lambda algorithm: len(settings.keys() & inspect.signature(algorithm).parameters))
    raise ValueError(f"{path} holds an algorithm that SB3 lacks. Load it yourself, and pass it to sb3_banana.evaluate.")


def _record_from_run(run: Path) -> dict[str, Any]:
    """Stock algorithms save nothing about their environment, but Zoo does, beside the zip."""
    args, config = read_zoo_file(run, "args.yml"), read_zoo_file(run, "config.yml")
    if config.get("vec_env_wrapper"):
        raise ValueError(f"{run} was trained behind a vec_env_wrapper, which only Zoo's `enjoy` can rebuild.")
    normalization = None
    if config.get("normalize"):
        statistics = next(run.glob("*/vecnormalize.pkl"), None)
        if statistics is None:
            raise FileNotFoundError(f"{run} was trained on normalized observations, but has no vecnormalize.pkl.")
        normalization = describe_normalization(pickle.loads(statistics.read_bytes()))
    return {
        "env_id": args.get("env"),
        "env_kwargs": recorded_options(args.get("env_kwargs") or config.get("env_kwargs") or {}),
        "env_wrapper": config.get("env_wrapper"),
        "frame_stack": config.get("frame_stack"),
        "normalization": normalization,
    }


def playing_network(model: Any) -> th.nn.Module | None:
    """The Q-network that ``model.predict`` plays with. None for an agent without one, such as PPO."""
    return next(
        (getattr(model, name) for name in ("playing_net", "quantile_net", "q_net") if hasattr(model, name)), None
    )


class QFunction(th.nn.Module):
    """The network that a model plays with, from a batch of observations to (batch, actions) expected Q-values."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        if (network := playing_network(model)) is None:
            raise ValueError(f"This needs Q-values, and a {type(model).__name__} agent has none.")
        self.network, self.has_quantiles = network, hasattr(model, "quantile_net")
        model.policy.set_training_mode(False)

    def forward(self, observation: Any) -> th.Tensor:
        output = self.network(observation)
        return output.mean(dim=1) if self.has_quantiles else output


def q_values(model: BaseAlgorithm, observation: np.ndarray | dict[str, np.ndarray]) -> np.ndarray:
    """The Q-value of each action, for an observation or a batch as ``model.predict`` takes them."""
    tensor, is_batch = model.policy.obs_to_tensor(observation)
    with th.no_grad():
        values = QFunction(model)(tensor).cpu().numpy()
    return values if is_batch else values[0]


def has_own_predict(agent: Any) -> bool:
    """Whether a user's code chooses the actions. It may not expect more than one observation at a time."""
    home = getattr(agent.predict, "__module__", None) or ""
    is_ours = home.startswith(("stable_baselines3.", "sb3_contrib.", "sb3_banana.")) and "predict" not in vars(agent)
    return not is_ours or isinstance(agent, FunctionAgent | NetworkAgent)
