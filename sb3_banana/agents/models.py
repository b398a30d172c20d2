"""Loading whatever a user calls a model, and reading its Q-values."""

import pickle
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_banana.agents.pretrained import algorithm_class, load_pretrained, pretrained_names
from sb3_banana.agents.zoo_files import find_final_model, read_zoo_file
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.ddqn.env_record import describe_normalization, recorded_options
from sb3_banana.ddqn.saving import read_settings, unpickle

ModelSource = BaseAlgorithm | str | Path
# Acting needs no replay, and a pixel agent's own buffer would ask for gigabytes.
_UNUSED_BUFFER_SIZE = 256
IMPORT_ADVICE = "If the module is yours, run `python -m sb3_banana` from its folder, or add that folder to PYTHONPATH."


def load_model(source: ModelSource, env_id: str | None = None) -> Any:
    """Load a model for acting, on the CPU. It has ``env_id`` and the other attributes that ``make_env`` reads.

    :param source: A zip of DoubleDQN, Rainbow, DQN or QR-DQN, a Zoo run folder, or the name of a shipped agent.
        A model is returned as it is.
    :param env_id: The environment, for a zip that does not name it.
    """
    if isinstance(source, BaseAlgorithm):
        return source
    path = find_zip(source)
    model = load_pretrained(str(source), device="cpu") if path is None else _load_zip(path)
    model.env_id = env_id or model.env_id
    return model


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
    """None stands for a shipped agent. Its bare name always means it: ``ddqn`` is also a folder in every Zoo log."""
    if isinstance(source, str) and source in pretrained_names():
        return None
    path = Path(source)
    if path.is_file():
        return path
    # Beside a folder of runs, a zip of the same name is its archive.
    if Path(f"{path}.zip").is_file() and not any(path.rglob("*/args.yml")):
        return Path(f"{path}.zip")
    if not path.is_dir():
        raise FileNotFoundError(
            f"{source} is not a zip, a Zoo run folder or a shipped agent ({', '.join(pretrained_names())})."
        )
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
    from sb3_contrib.qrdqn import QRDQN
    from sb3_contrib.qrdqn.policies import QRDQNPolicy

    policy = unpickle(settings, "policy_class") or object
    if issubclass(policy, DQNPolicy):
        return DQN
    if issubclass(policy, QRDQNPolicy):
        return QRDQN
    raise ValueError(f"{path} is not a DoubleDQN, Rainbow, DQN or QR-DQN model. Zoo's `enjoy` runs other algorithms.")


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


class QFunction(th.nn.Module):
    """A model's online network, from a batch of observations to (batch, actions) expected Q-values."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.has_quantiles = hasattr(model, "quantile_net")
        self.network = model.quantile_net if self.has_quantiles else model.q_net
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
