"""Loading the zip of any SB3 algorithm in order to play it."""

import inspect
import pickle
import warnings
from pathlib import Path
from typing import Any

from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_banana.agents.pretrained import algorithm_class
from sb3_banana.agents.run_folder import RunFolder, holds_unbuilt_object
from sb3_banana.checks import arguments_of, import_advice, searching
from sb3_banana.ddqn import DoubleDQN
from sb3_banana.storage.env_record import RECORDED_ATTRIBUTES, STACK, EnvRecord
from sb3_banana.storage.layers import Layer, layers_in
from sb3_banana.storage.plain_data import SECRET, Missing
from sb3_banana.storage.saving import Settings, is_pickled, read_settings, recorded_class, unpickle
from sb3_banana.storage.secrets import is_masked
from sb3_banana.storage.unpickling import StoredCodeError, unpickle_attribute, unpickle_normalizer

_FOR_PLAYING = {"policy_class", "policy_kwargs", "observation_space", "action_space", *RECORDED_ATTRIBUTES}
_ONLY_FOR_LEARNING = {
    *("learning_rate", "lr_schedule", "exploration_schedule", "_users_schedule", "action_noise", "replay_buffer"),
    *("_last_obs", "_last_original_obs", "_last_episode_starts", "ep_info_buffer", "ep_success_buffer"),
}


def load_zip(path: Path, trust: bool) -> BaseAlgorithm:
    """The model on the CPU, with the record of its task.

    :param trust: Whether to unpickle as SB3 does, which runs any code that the zip or its run folder holds.
    """
    settings = read_settings(path)
    passes_for_weights = path.suffix.lower() in (".pth", ".pt")  # people expect such a file to hold no code
    trust = trust and not passes_for_weights
    try:
        with warnings.catch_warnings(), searching(own_folders=trust):
            # For a class that its module lacks, SB3 only warns, and then builds another network.
            warnings.filterwarnings("error", "Could not deserialize object policy_", UserWarning)
            algorithm = _our_algorithm(path, settings, trust) or _stock_algorithm(path, settings, trust)
            replaced = _replacements(path, settings, algorithm, trust)
            model = algorithm.load(path, device="cpu", custom_objects=replaced, seed=None)
        _complete_record(model, RunFolder(path.parent, trust))
    except (ImportError, UserWarning) as error:
        cause = error if isinstance(error, ImportError) else error.__context__ or error
        raise ValueError(f"{path} needs code that cannot be imported: {cause}. {import_advice(cause)}") from error
    except pickle.UnpicklingError as error:  # from torch, which SB3 lets read nothing but tensors
        raise ValueError(f"The weights in {path} are damaged, or hold something other than tensors.") from error
    except StoredCodeError as error:
        first = f"rename it to .zip (it is an SB3 model, and no {path.suffix} is trusted) and " * passes_for_weights
        advice = f"If you trust whoever made the file, {first}pass --trust (trust=True in Python)."
        raise StoredCodeError(f"{error} {advice}") from error
    return model


def _our_algorithm(path: Path, settings: Settings, trust: bool) -> type[BaseAlgorithm] | None:
    """The class that saved the zip. A subclass that is missing is not needed if it only learned in another way."""
    if "algorithm" not in settings:
        return None
    ours = algorithm_class(settings["algorithm"])
    try:
        return recorded_class(path, settings.get("algorithm_class"), ours, trust)
    except ValueError:
        if settings.get("plays_like_algorithm"):
            return ours
        raise


def _stock_algorithm(path: Path, settings: Settings, trust: bool) -> type[BaseAlgorithm]:
    """A stock zip does not name its algorithm. Its policy does, and the saved settings tell PPO from A2C."""
    from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO

    saved: Any = settings.get("policy_class")
    if is_pickled(saved):
        saved = unpickle(settings, "policy_class") if trust else unpickle_attribute(path, "policy_class", saved)
    stock: list[Any] = [DQN, QRDQN, A2C, PPO, TRPO, RecurrentPPO, MaskablePPO, DDPG, TD3, SAC, TQC, CrossQ, ARS]
    for policy in getattr(saved, "__mro__", ()):
        if users := [algorithm for algorithm in stock if policy in algorithm.policy_aliases.values()]:
            return max(users, key=lambda algorithm: len(settings.keys() & inspect.signature(algorithm).parameters))
    raise ValueError(f"{path} holds an algorithm that SB3 lacks. Load it yourself, and pass it to sb3_banana.evaluate.")


def _replacements(path: Path, settings: Settings, algorithm: type, trust: bool) -> Settings:
    """A value in place of each pickle that SB3 must not read. What playing does not need gets its default."""
    # Playing needs no replay. A pixel agent's own buffer would ask for gigabytes, and HER's for an environment.
    replaced: Settings = {"buffer_size": 256, "replay_buffer_class": None, "replay_buffer_kwargs": {}}
    # The class has been chosen already, and SB3 would make whatever environment the zip names as "env".
    replaced |= {"optimize_memory_usage": False, "algorithm_class": None, "env": None}
    defaults: Settings = arguments_of(algorithm) | {"_episode_scores": []}
    pickled = {key for key, value in settings.items() if is_pickled(value) and key not in replaced}
    replaced |= {key: defaults.get(key) for key in pickled & _ONLY_FOR_LEARNING}
    has_own_play = settings.get("algorithm_class") and not settings.get("plays_like_algorithm")
    for key in [] if trust else sorted(pickled - _ONLY_FOR_LEARNING):
        try:
            replaced[key] = unpickle_attribute(path, key, settings[key])
        except StoredCodeError:
            # A user's own predict may read any attribute, and an attribute may hide one of the class's.
            if key in _FOR_PLAYING or has_own_play or hasattr(algorithm, key):
                raise
            replaced[key] = defaults.get(key)
    return replaced


def _complete_record(model: BaseAlgorithm, run: RunFolder) -> None:
    """Add what Zoo wrote beside the zip. For a stock algorithm that is all there is to know of the environment."""
    args, config, is_stock = run.args, run.config, not isinstance(model, DoubleDQN)
    record: EnvRecord = vars(model).setdefault("env_record", EnvRecord(args.get("env")))
    record.is_trusted = run.is_trusted
    if not args or args.get("env", "").rpartition(":")[2] != (record.env_id or "").rpartition(":")[2]:
        return
    record.gym_packages = [*(args.get("gym_packages") or ()), *record.gym_packages]
    record.eval_env_kwargs = _as_recorded(args.get("eval_env_kwargs") or {})
    if is_stock or not record.is_exact:
        options, saved = _as_recorded(args.get("env_kwargs") or config.get("env_kwargs") or {}), record.env_kwargs or {}
        record.env_kwargs = saved | {x: y for x, y in options.items() if not (x in saved and isinstance(y, Missing))}
        wrappers = _as_recorded({name: config.get(name) for name in ("env_wrapper", "vec_env_wrapper")})
        if is_stock or not isinstance(wrappers["env_wrapper"], Missing):
            record.env_wrapper = wrappers["env_wrapper"]
    if not is_stock:
        return
    # These follow in the order of Zoo's create_envs.
    record.layers = layers_in(wrappers["vec_env_wrapper"], "vector", run.is_trusted)
    if config.get("normalize"):
        if not (path := run.statistics).is_file():
            raise FileNotFoundError(f"{run.path} was trained on normalized observations, but has no vecnormalize.pkl.")
        record.layers.append(Layer.of(pickle.loads(path.read_bytes()) if run.is_trusted else unpickle_normalizer(path)))
    if config.get("frame_stack"):
        record.layers.append(Layer(STACK, "vector", {"n_stack": config["frame_stack"]}))


def _as_recorded(values: Settings) -> Settings:
    """Values from a run's folder, with a ``Missing`` for each that it does not give as the run had it."""
    unbuilt = Missing("the run's folder holds it as a Python object, which only --trust (trust=True) builds")
    return {x: SECRET if is_masked(y) else unbuilt if holds_unbuilt_object(y) else y for x, y in values.items()}
