"""Checks the settings that Rainbow adds."""

from typing import Any

from sb3_banana.checks import number, refuse, switch, whole_number
from sb3_banana.rainbow.policies import Head, RainbowPolicy

MAX_ATOMS = 10_000


def head_of(model: Any) -> Head:
    return Head(**{name: getattr(model, name) for name in Head._fields})


def check_switches(model: Any) -> None:
    for name in ("dueling", "prioritized", "noisy"):
        setattr(model, name, switch(name, getattr(model, name)))
    for name, highest in (("priority_alpha", 1), ("priority_beta", 1), ("noisy_sigma", 100)):
        setattr(model, name, number(name, getattr(model, name), 0, highest))
    _check_atoms(model)
    if not head_of(model).is_plain and not issubclass(model.policy_class, RainbowPolicy):
        raise ValueError(
            f"{model.policy_class.__name__} cannot build a dueling, noisy or distributional network. Give the "
            "policy by name, derive it from one in sb3_banana.rainbow, or switch dueling, noisy and n_atoms off."
        )
    names = ["dueling", "noisy", "n_atoms", *(["v_min", "v_max"] if model.n_atoms > 1 else [])]
    for name, saved in model._network_settings.items():
        if getattr(model, name) != saved:
            refuse(name, getattr(model, name), f"{saved}, which the saved network was built for")
    model._network_settings = {name: getattr(model, name) for name in names}
    _choose_epsilon(model)


def _check_atoms(model: Any) -> None:
    model.n_atoms = whole_number("n_atoms (1 for no distribution)", model.n_atoms or 1, 1, MAX_ATOMS)
    model.v_min = number("v_min", model.v_min, -1e30, 1e30)
    model.v_max = number("v_max", model.v_max, model.v_min, 1e30, above=True)
    if model.n_atoms > 1 and not model.detach_target:
        raise ValueError(
            "detach_target=False has no meaning with n_atoms above 1: C51 fits the network to a fixed target "
            "distribution, and has no gradient through it. Set detach_target=True or n_atoms=1."
        )
    if model.n_atoms > 1 and model.loss == "huber":
        raise ValueError(
            "loss='huber' has no meaning with n_atoms above 1: C51's loss is a KL divergence between "
            "distributions. Leave loss out, or set n_atoms=1."
        )


def _choose_epsilon(model: Any) -> None:
    """Noise takes the place of epsilon, unless one of the ``exploration_`` arguments asks for it."""
    start, floor = model.exploration_initial_eps, model.exploration_final_eps
    unasked = (start, floor, model.exploration_decay, model.exploration_fraction) == ("auto", "auto", "auto", None)
    if start == "auto":
        model.exploration_initial_eps = 0.0 if model.noisy and unasked else 1.0
    if floor == "auto":
        model.exploration_final_eps = 0.0 if model.exploration_initial_eps == 0 else 0.01
