"""Randomized Double DQN and Unity's Banana task for Stable-Baselines3. Importing this registers the environments."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

from sb3_banana.solving import BANANA_THRESHOLD

if TYPE_CHECKING:
    from sb3_banana.agents.environment import make_env as make_env
    from sb3_banana.agents.importing.checkpoints import import_checkpoint as import_checkpoint
    from sb3_banana.agents.pretrained import load_pretrained as load_pretrained
    from sb3_banana.agents.raw import RawAgent as RawAgent
    from sb3_banana.analysis.evaluation import diagnose as diagnose
    from sb3_banana.analysis.evaluation import evaluate as evaluate
    from sb3_banana.analysis.plotting import plot as plot
    from sb3_banana.analysis.recording import record_video as record_video
    from sb3_banana.ddqn import DoubleDQN as DoubleDQN
    from sb3_banana.entries.builder import make_model as make_model
    from sb3_banana.rainbow import Rainbow as Rainbow
    from sb3_banana.spaces.observations import ReadableObservation as ReadableObservation
    from sb3_banana.zoo import register_with_zoo as register_with_zoo

__version__ = "0.1.0"

# Imported on first use, so that making an environment does not load torch.
_HOMES = {
    "DoubleDQN": "sb3_banana.ddqn",
    "Rainbow": "sb3_banana.rainbow",
    "RawAgent": "sb3_banana.agents.raw",
    "ReadableObservation": "sb3_banana.spaces.observations",
    "diagnose": "sb3_banana.analysis.evaluation",
    "evaluate": "sb3_banana.analysis.evaluation",
    "import_checkpoint": "sb3_banana.agents.importing.checkpoints",
    "load_pretrained": "sb3_banana.agents.pretrained",
    "make_env": "sb3_banana.agents.environment",
    "make_model": "sb3_banana.entries.builder",
    "plot": "sb3_banana.analysis.plotting",
    "record_video": "sb3_banana.analysis.recording",
    "register_with_zoo": "sb3_banana.zoo",
}
__all__ = list(_HOMES)
_ENTRY_POINTS = {
    "Banana-v0": "sb3_banana.envs.banana:BananaEnv",
    "BananaMemory-v0": "sb3_banana.envs.memory:make_memory_env",
    "VisualBanana-v0": "sb3_banana.envs.visual:VisualBananaEnv",
}

for _env_id, _entry_point in _ENTRY_POINTS.items():
    gymnasium.register(_env_id, _entry_point, reward_threshold=BANANA_THRESHOLD)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
