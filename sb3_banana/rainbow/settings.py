"""Checks the settings that Rainbow adds."""

from functools import partial

from sb3_banana.checks import number, switch, whole_number
from sb3_banana.ddqn.settings import RULES as PLAIN_RULES
from sb3_banana.ddqn.settings import Check, Rules, Settings, count, or_none, share

MAX_ATOMS = 10_000

CHECKS: dict[str, Check] = {
    "dueling": switch,
    "prioritized": switch,
    "priority_alpha": share,
    "priority_beta": share,
    "priority_beta_steps": or_none(count),
    "noisy": switch,
    "noisy_sigma": partial(number, low=0, high=100),
    "n_atoms": lambda name, value: whole_number(f"{name} (1 for no distribution)", value or 1, 1, MAX_ATOMS),
    "v_min": or_none(partial(number, low=-1e30, high=1e30)),
    "v_max": or_none(partial(number, low=-1e30, high=1e30)),
}


def checked(given: Settings) -> Settings:
    """``given``, with Rainbow's own settings checked. Those of ``DoubleDQN`` are still to be."""
    settings = given | {name: check(name, given[name]) for name, check in CHECKS.items()}
    if None not in (settings["v_min"], settings["v_max"]):
        number("v_max", settings["v_max"], settings["v_min"], above=True)
    if settings["n_atoms"] > 1 and not settings["detach_target"]:
        raise ValueError(
            "detach_target=False has no meaning with n_atoms above 1: C51 fits the network to a fixed target "
            "distribution, and has no gradient through it. Set detach_target=True or n_atoms=1."
        )
    if settings["n_atoms"] > 1 and settings["loss"] == "huber":
        raise ValueError(
            "loss='huber' has no meaning with n_atoms above 1: C51's loss is a KL divergence between "
            "distributions. Leave loss out, or set n_atoms=1."
        )
    return settings | _epsilon(settings)


def _epsilon(settings: Settings) -> Settings:
    """Noise takes the place of epsilon, unless one of the ``exploration_`` arguments asks for it."""
    start, floor = settings["exploration_initial_eps"], settings["exploration_final_eps"]
    is_left_out = settings["exploration_fraction"] is None and settings["exploration_weights"] is None
    is_left_out &= settings["exploration_hold"] == 1 and settings["exploration_steps"] is None
    if start == "auto":
        start = 0.0 if settings["noisy"] and is_left_out and floor == settings["exploration_decay"] == "auto" else 1.0
    if floor == "auto":
        floor = 0.0 if start == 0 else 0.01
    return {"exploration_initial_eps": start, "exploration_final_eps": floor}


def _shaping(checked: Settings) -> list[str]:
    names = [*PLAIN_RULES.shaping(checked), "dueling", "noisy", "n_atoms"]
    return names + ["noisy_sigma"] * checked["noisy"] + ["v_min", "v_max"] * (checked["n_atoms"] > 1)


# The buffer has one set of priorities, which are those of the model's own errors.
RULES = Rules((*PLAIN_RULES.names, *CHECKS), checked, _shaping, {"prioritized": False})
