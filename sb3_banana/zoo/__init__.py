"""Registration with RL Zoo: the only package that touches Zoo's internals.

Importing Zoo runs the start-up hook, which imports this package. So nothing here imports Zoo at its top, except for
the modules that are first needed once a run has begun.
"""

import sys
from functools import wraps
from typing import Any

import gymnasium as gym

from sb3_banana.checks import ALGORITHMS, algorithms
from sb3_banana.suites import register_minatar


def register_with_zoo() -> None:
    """Add our algorithms, environments, settings and search spaces to RL Zoo, in this process.

    The start-up hook calls this when Zoo is imported. Call it yourself where the hook has not run: with
    ``SB3_BANANA_NO_HOOK=1``, or in a Python process that was started before the install. Calling it again is harmless.
    """
    from rl_zoo3.exp_manager import ExperimentManager
    from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
    from rl_zoo3.utils import ALGOS

    from sb3_banana.spaces import observations
    from sb3_banana.zoo.hub import mend_hub_scripts
    from sb3_banana.zoo.search import SAMPLERS, convert

    ALGOS.update(algorithms())
    HYPERPARAMS_SAMPLER.update(SAMPLERS)
    HYPERPARAMS_CONVERTER.update(dict.fromkeys(SAMPLERS, convert))
    register_minatar()  # Zoo looks --env up before any code of ours runs
    _hand_our_runs_to_our_manager(ExperimentManager)
    mend_hub_scripts()
    # Older run folders name a wrapper in this module, and Zoo's scripts read them themselves.
    sys.modules.setdefault("sb3_banana.ddqn.observations", observations)


def is_our_run(algo: str, env_id: str) -> bool:
    return algo in ALGORITHMS or str(getattr(gym.registry.get(env_id), "entry_point", "")).startswith("sb3_banana.")


def _hand_our_runs_to_our_manager(zoo_manager: type[Any]) -> None:
    """Zoo's scripts make their manager themselves, so it changes its class once it knows the run. Others keep Zoo's."""
    zoo_init = zoo_manager.__init__

    @wraps(zoo_init)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        zoo_init(self, *args, **kwargs)
        if is_our_run(self.algo, self.env_name.gym_id):
            from sb3_banana.zoo.manager import Manager

            own = type(self)  # Zoo's class, or a user's subclass, whose overrides come before ours
            if not issubclass(own, Manager):
                self.__class__ = Manager if own is zoo_manager else type(own.__name__, (own, Manager), {})

    if not hasattr(zoo_init, "__wrapped__"):
        zoo_manager.__init__ = init
