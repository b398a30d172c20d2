"""Loading whatever a user calls an agent, and reading its Q-values."""

import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from sb3_banana.agents.adapters import FunctionAgent, NetworkAgent
from sb3_banana.agents.importing import import_checkpoint
from sb3_banana.agents.pretrained import load_pretrained, pretrained_names
from sb3_banana.agents.run_folder import RunFolder
from sb3_banana.agents.zips import load_zip
from sb3_banana.checks import algorithms
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.spaces.memory import MEMORY, has_memory

Agent = BaseAlgorithm | BasePolicy | FunctionAgent | NetworkAgent
ModelSource = Agent | str | Path | th.nn.Module | Callable[[Any], Any]
_GRADING_ADVICE = "To score every agent in a folder, use `sb3-banana evaluate FOLDER --table grades.csv`."


def load_model(source: ModelSource, env_id: str | None = None, trust: bool = False) -> Any:
    """Load an agent for acting, on the CPU. It has SB3's ``predict``, and the attributes that ``make_env`` reads.

    :param source: Any SB3 algorithm's zip, a Zoo run folder, a course checkpoint or the name of a shipped agent. A
        model is returned as it is, and a function or a torch module is given a ``predict``.
    :param env_id: The environment, for a zip that does not name it.
    :param trust: Whether a zip or a run folder may run code that is stored in it. Otherwise such a file is refused.
    """
    if not isinstance(source, str | Path):
        return _as_agent(source)
    if is_checkpoint(source):
        model: BaseAlgorithm = import_checkpoint(source)
    else:
        path = find_zip(source)
        model = load_pretrained(str(source), device="cpu") if path is None else load_zip(path, trust)
    if env_id:
        vars(model)["env_record"].env_id = env_id  # a stock model has been given a record too
    return model


def _as_agent(agent: object) -> Agent:
    if isinstance(agent, Agent):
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


def find_zip(source: str | Path) -> Path | None:
    """The zip that ``source`` names, or None for a shipped agent, whose name wins over a folder such as ``ddqn``."""
    if isinstance(source, str) and source in pretrained_names():
        return None
    path = Path(source)
    if path.is_file():
        return path
    runs = RunFolder.all_below(path)
    # The suffix may be left out, unless the name is a folder of runs: a zip of that name is then only its archive.
    if Path(f"{path}.zip").is_file() and not runs:
        return Path(f"{path}.zip")
    if not path.is_dir():
        names = ", ".join(pretrained_names())
        raise FileNotFoundError(f"{source} is not a zip, a checkpoint, a Zoo run folder or a shipped agent ({names}).")
    if len(runs) > 1:
        raise ValueError(f"{path} holds {len(runs)} runs. Name one, such as {runs[-1].path}. {_GRADING_ADVICE}")
    run = runs[0] if runs else RunFolder(path)
    if run.final_model.is_file():
        return run.final_model
    zips = ", ".join(map(str, sorted(run.path.glob("*.zip"))[:5]))
    advice = f"Name one of its zips: {zips}." if zips else "It holds no zip."
    raise FileNotFoundError(f"{path} is not the folder of a finished Zoo run. {advice} {_GRADING_ADVICE}")


def playing_network(model: Agent) -> th.nn.Module | None:
    """The Q-network that ``model.predict`` plays with. None for an agent without one, such as PPO."""
    return next(
        (getattr(model, name) for name in ("playing_net", "quantile_net", "q_net") if hasattr(model, name)), None
    )


class QFunction(th.nn.Module):
    """The network that a model plays with, from a batch of observations to (batch, actions) expected Q-values."""

    def __init__(self, model: BaseAlgorithm) -> None:
        super().__init__()
        if (network := playing_network(model)) is None:
            raise ValueError(f"This needs Q-values, and a {type(model).__name__} agent has none.")
        self.network, self.has_quantiles = network, hasattr(model, "quantile_net")
        model.policy.set_training_mode(False)

    def forward(self, observation: Any) -> th.Tensor:
        output = self.network(observation)
        return output.mean(dim=1) if self.has_quantiles else output


def q_values(model: BaseAlgorithm, observation: Any) -> np.ndarray:
    """The Q-value of each action, for an observation or a batch as ``model.predict`` takes them."""
    if isinstance(model, DoubleDQN):
        observation = model.as_seen(observation)
    if has_memory(model.observation_space) and MEMORY not in observation:
        raise ValueError("This model has memory, so its Q-values need an observation of sb3_banana.make_env(model).")
    tensor, is_batch = model.policy.obs_to_tensor(observation)
    with th.no_grad():
        values = QFunction(model)(tensor).cpu().numpy()
    return values if is_batch else values[0]


def has_own_predict(agent: Agent) -> bool:
    """Whether a user's code chooses the actions. It may not expect more than one observation at a time."""
    method = getattr(agent.predict, "__func__", None)
    is_stock = str(getattr(method, "__module__", "")).startswith(("stable_baselines3.", "sb3_contrib."))
    return not is_stock and all(method is not algorithm.predict for algorithm in algorithms().values())
