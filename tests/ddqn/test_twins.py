"""The tables of what the twins replace are complete: a trace of the torch path finds nothing that they lack."""

import inspect
import sys

import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_banana import DoubleDQN, Rainbow
from sb3_banana.ddqn import targets
from sb3_banana.fused.definitions import SEALS, holders
from sb3_banana.fused.verdict import ACTING, LOSS, OPTIMIZER, SAMPLING, TARGET_UPDATE, functions_of
from tests.ddqn.test_fused import SPACES
from tests.ddqn.test_fused_layers import Stack
from tests.ddqn.toys import Scripted

MASKED = spaces.Dict(x=spaces.Box(0, 9, (2,)), action_mask=spaces.Box(1, 2, (2,)))
CONVOLUTION = {
    "features_extractor_class": Stack,
    "features_extractor_kwargs": {"make": lambda _: [th.nn.Conv2d(3, 4, 2), th.nn.Flatten(), th.nn.LayerNorm(4)]},
}
WATCHED = ("sb3_banana.", "stable_baselines3.", "torch.nn.functional")
# The twins call these too, or they compute nothing. What they call is not traced.
SHARED = {
    "refresh",
    "_draw_by_priority",
    "_update_priorities",
    "size",
    "logger",
    "record_mean",
    "device",
    "is_plain",
}
SHARED |= {"is_vectorized_observation", "maybe_transpose"}  # for an observation from the model's own env


def traced(call):
    """The watched functions that run during ``call``, as their code and their caller's globals."""
    found, inside = set(), []

    def note(frame, event, _):
        code = frame.f_code
        if event == "return" and inside and inside[-1] is frame:
            inside.pop()
        elif event == "call" and not inside and frame.f_globals.get("__name__", "").startswith(WATCHED):
            if code.co_name in SHARED:
                inside.append(frame)
            elif not code.co_flags & inspect.CO_NESTED:  # a nested function is part of its parent's source
                found.add((code, frame.f_back.f_globals["__name__"]))

    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(None)
    return {(code, caller) for code, caller in found if not code.co_name.startswith("<")}


def missing(model, part, entries):
    batch = model._sample(4)
    loss = lambda: model._loss(model._penalize_gaps(batch), model.q_net, model.q_net_target)  # noqa: E731
    ready = loss()
    calls = {
        ACTING: lambda: model._greedy_actions(model._last_obs, model.q_net_target, noise=True),
        SAMPLING: lambda: model._sample(4),
        LOSS: lambda: (model.policy.set_training_mode(not model.policy.training), model._optimize(loss())),
        OPTIMIZER: lambda: model._optimize(ready),
        TARGET_UPDATE: model._update_target,
    }
    declared, modules = {}, [entry for entry in entries if not isinstance(entry, str)]
    for owner, name in (found for entry in entries if isinstance(entry, str) for found in functions_of(model, entry)):
        for holder in holders(owner, name):
            function = inspect.unwrap(getattr(holder, name))
            declared.setdefault(getattr(function, "__code__", None), set()).add(holder)
            modules += [SEALS[holder].module] if holder in SEALS else []
    names = [value for module in modules for value in vars(module).values() if inspect.isfunction(value)]
    homes = (*(module.__name__ for module in modules), "stable_baselines3.")
    sealed = {inspect.unwrap(function).__code__ for function in names if function.__module__.startswith(homes)}
    found = traced(calls[part])
    assert found
    return sorted(
        f"{caller}:{code.co_name}"
        for code, caller in found
        if not (code in sealed and (sys.modules[caller] in SEALS or not caller.startswith(WATCHED)))
        # A function that its caller has imported by name can be patched there, so the table must name that module.
        and (
            code not in declared
            or (code.co_name in vars(sys.modules[caller]) and sys.modules[caller] not in declared[code])
        )
    )


def trained(cls, space=None, **settings):
    env = make_vec_env(lambda: Scripted(observation_space=space)) if space else "Banana-v0"
    policy = "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy"
    return cls(
        policy, env, fused=False, buffer_size=50, learning_starts=9, gap_penalty=0.5, max_grad_norm=1, **settings
    ).learn(20)


@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        (DoubleDQN, {"mirror": True}),
        (DoubleDQN, {"n_steps": 3, "loss": "huber", "policy_kwargs": {"optimizer_class": th.optim.AdamW}}),
        (DoubleDQN, {"space": SPACES["Dict"]}),
        (DoubleDQN, {"space": SPACES["Dict"], "n_steps": 3}),
        (DoubleDQN, {"space": SPACES["image"]}),
        (DoubleDQN, {"space": MASKED, "scaling": True}),
        (DoubleDQN, {"space": SPACES["float64"], "scaling": True, "policy_kwargs": {"activation_fn": th.nn.Tanh}}),
        (DoubleDQN, {"space": SPACES["boolean grid"], "policy_kwargs": CONVOLUTION}),
        (Rainbow, {"space": MASKED, "scaling": True}),
        (Rainbow, {"mirror": True}),
        (Rainbow, {"mirror": True, "prioritized": False, "n_atoms": 1}),
        (Rainbow, {"space": SPACES["MultiDiscrete"], "noisy": False}),
    ],
)
def test_every_function_of_the_torch_path_is_in_its_parts_table(cls, settings):
    model = trained(cls, **settings)
    for part, entries in cls._twins.replace.items():
        assert missing(model, part, entries) == [], part


@pytest.mark.parametrize(
    ("left_out", "found"),
    [(targets, "td_target"), ("torch.nn.functional: mse_loss smooth_l1_loss kl_div", "targets:mse_loss")],
)
def test_the_trace_finds_what_a_table_lacks(left_out, found):
    entries = tuple(entry for entry in DoubleDQN._twins.replace[LOSS] if entry != left_out)
    assert any(name.endswith(found) for name in missing(trained(DoubleDQN), LOSS, entries))
