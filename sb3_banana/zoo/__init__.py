"""Registration with RL Zoo: the only package that touches Zoo's internals.

No module here imports Zoo at its top. Importing Zoo runs the start-up hook, which imports this package.
"""


def register_with_zoo() -> None:
    """Add our algorithms, environments, settings and search spaces to RL Zoo, in this process.

    The start-up hook calls this when Zoo is imported. Call it yourself where the hook has not run: with
    ``SB3_BANANA_NO_HOOK=1``, or in a Python process that was started before the install. Calling it again is harmless.
    """
    from rl_zoo3.exp_manager import ExperimentManager
    from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
    from rl_zoo3.utils import ALGOS

    from sb3_banana.zoo.extras import register_missing_game
    from sb3_banana.zoo.search import SEARCH_SPACES
    from sb3_banana.zoo.wraps import OUR_ALGOS, wrap_manager

    ALGOS.update(OUR_ALGOS)
    for algo, (sampler, converter) in SEARCH_SPACES.items():
        HYPERPARAMS_SAMPLER[algo], HYPERPARAMS_CONVERTER[algo] = sampler, converter
    wrap_manager(ExperimentManager)
    register_missing_game(OUR_ALGOS)
