"""Gets a model ready: its networks and buffer, its environment, a setting that has changed, and the start of a run."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import configure_logger, get_parameters_by_name
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize
from stable_baselines3.her import HerReplayBuffer

from sb3_banana.checks import refuse
from sb3_banana.ddqn import buffers, finite, settings
from sb3_banana.ddqn.exploration import EpsilonSettings, RandomActions
from sb3_banana.ddqn.policies import BoardsExtractor, cannot_read, equip
from sb3_banana.ddqn.replay import end_episodes
from sb3_banana.ddqn.run import MOST_REFILL_STEPS, refill_steps
from sb3_banana.fused.engine import Onlookers
from sb3_banana.recipe import scaling
from sb3_banana.recipe.boards import PlanesExtractor, find_board
from sb3_banana.recipe.mirror import find_mirror
from sb3_banana.solving import SolveTracker
from sb3_banana.spaces import env_checks, mask_sources, masks
from sb3_banana.spaces.actions import Actions
from sb3_banana.spaces.memory import Memory, check_memory_unchanged, has_memory
from sb3_banana.spaces.observations import note_masks
from sb3_banana.spaces.vec_env import LeanVecEnv
from sb3_banana.storage import saving
from sb3_banana.storage.vector import env_attribute

if TYPE_CHECKING:
    from sb3_banana.ddqn import DoubleDQN


def build(model: "DoubleDQN") -> None:
    """The settings are checked here, because the keywords of ``load`` never pass through ``__init__``."""
    for owner in (model._settings, model._epsilon, model._run, model._solving, model._reviews, model._team):
        owner.restore(vars(model))
    model.env_record.restore(vars(model))
    model._actions = actions = Actions(model.action_space)
    follow_settings(model)
    model._setup_lr_schedule()
    model.uses_masks = model.mask_source is not None and masks.has_mask(model.observation_space, actions.joint)
    adopt_env(model)
    space = model.observation_space
    model._memory = Memory(space, model.observation_fields, actions) if has_memory(space) else None
    if model.scaling and not was_loaded(model):
        scaling.check_size(model.observation_space)
    # With its first seed, a model that is saved and loaded in rounds would play the same episodes in each.
    model.set_random_seed(
        None if model.seed is None else (model.seed + vars(model).pop("_seed_offset", model.lifetime_steps)) % 2**32
    )
    # A saved model may have been loaded only to play, so for it a buffer that is too large is no error yet.
    with suppress(buffers.BufferTooLargeError) if was_loaded(model) else nullcontext():
        ensure_buffer(model)
    model.policy = model._make_policy().to(model.device)
    model._create_aliases()
    equip(model.policy, model.scaling, model.uses_masks, actions.sizes)
    model.batch_norm_stats = get_parameters_by_name(model.q_net, ["running_"])
    model.batch_norm_stats_target = get_parameters_by_name(model.q_net_target, ["running_"])


def was_loaded(model: "DoubleDQN") -> bool:
    return hasattr(model, "format_version")  # which only a zip gives it


def make_policy(model: "DoubleDQN", **more: Any) -> Any:
    """A features extractor that the user has chosen is left as it is."""
    is_ours = model.policy_class in (model.policy_aliases["MlpPolicy"], model.policy_aliases["MultiInputPolicy"])
    has_extractor = any(name.startswith("features_extractor") for name in model.policy_kwargs)
    if model.planes and is_ours and not has_extractor and find_board(model.observation_space):
        more["features_extractor_class"] = PlanesExtractor
    elif not has_extractor and cannot_read(model.policy_class, model.observation_space):
        more["features_extractor_class"] = BoardsExtractor
    keywords = model.policy_kwargs | more
    return model.policy_class(model.observation_space, model._actions.joint, model.lr_schedule, **keywords)


def buffer_spec(model: "DoubleDQN") -> buffers.BufferSpec:
    spec = buffers.BufferSpec._make(getattr(model, name) for name in buffers.BufferSpec._fields)
    return spec._replace(action_space=model._actions.joint)


def ensure_buffer(model: "DoubleDQN") -> None:
    if model.replay_buffer is None:
        model.replay_buffer = buffers.make_buffer(buffer_spec(model))


def wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
    wrapped = DQN._wrap_env(env_checks.usable_env(env, verbose), verbose, monitor_wrapper)  # type: ignore[arg-type]
    if wrapped is not env and type(wrapped) is DummyVecEnv:  # one that SB3 has just made, not the user's own
        return LeanVecEnv([lambda: wrapped.envs[0]])
    return wrapped


def adopt_env(model: "DoubleDQN") -> None:
    """Record the environment now, since by the time of ``save`` its processes may be closed or stuck in a step."""
    if model.env is None:
        return
    if (env := model.env_record.adopt(model.env)) is not model.env:
        model.env, model._vec_normalize_env, model._last_obs = env, unwrap_vec_normalize(env), None
    if model.mirror or model.policy_class is not model.policy_aliases["MlpPolicy"]:  # an MLP ignores the axes
        buffers.check_frames_upright(env)
    if model.uses_masks:
        masks.check_not_normalized(model._vec_normalize_env)
    check_memory_unchanged(env)
    if model.observation_fields is None and (fields := env_attribute(env, "observation_fields")):
        model.observation_fields = fields
        if text := env_attribute(env, "left_out"):
            print(f"Leaving out of the observations, as text: {', '.join(text)}")
    model._mirror = find_mirror(env, model.mirror) if model.mirror else None
    if isinstance(model.replay_buffer, HerReplayBuffer):  # it asks the environment for rewards
        model.replay_buffer.env = env


def check_masks(model: "DoubleDQN", observations: Any, ended: list[dict[str, Any]]) -> None:
    if model.uses_masks:
        masks.check_step(observations, ended, model._actions.joint.n, model.num_timesteps)
        if model.known_masks is not None:
            note_masks(model.known_masks, observations)
    elif model.mask_source == "auto" and not was_loaded(model):  # a saved model goes on as it was
        mask_sources.check_none_missed(model.env)


def prepare_updates(model: "DoubleDQN") -> None:
    if not hasattr(model, "_logger"):  # train() before any learn(), as on a buffer of demonstrations
        model._logger = configure_logger(model.verbose)
        model._apply_weight_decay()
    model._reviews.hold_when_due(model)
    if not model._engine.is_fresh:  # when everything is compiled, the mode makes no difference
        model.policy.set_training_mode(True)
    model._update_learning_rate(model.policy.optimizer)


def checked_settings(model: "DoubleDQN", given: settings.Settings) -> settings.Settings:
    given = model._rules.check_more(given)
    given = given | model._team.chosen_settings([name for name in settings.RACED if settings.is_auto(given[name])])
    checked = settings.checked(given, int(model._actions.joint.n), bool(model.lifetime_steps or model.imported))
    for name, built in model._network_settings.items():
        if checked[name] != built:
            refuse(name, checked[name], f"{built}, which the saved network was built for")
    model._network_settings = {name: checked[name] for name in model._rules.shaping(checked)}
    return checked


def follow_settings(model: "DoubleDQN") -> None:
    """If a setting has been assigned, check it, and pass it on to the parts that keep a copy of it."""
    watch = model._settings
    if not watch.has_news(values := watch.read(model)):
        return
    is_first_check = not watch.checked
    changed = watch.check(values, partial(checked_settings, model))
    vars(model).update(watch.checked)
    model._epsilon.follow(
        EpsilonSettings._make(getattr(model, f"exploration_{name}") for name in EpsilonSettings._fields),
        model.lifetime_steps,
        may_restart="exploration_initial_eps" not in watch.automatic,
    )
    if is_first_check:  # the other parts have yet to be made
        return
    if "weight_decay" in changed:
        model._team.for_each(model, model._apply_weight_decay)
    if "learning_rate" in changed:
        model._setup_lr_schedule()
    if "mirror" in changed:
        adopt_env(model)
    if changed.keys() & {"gamma", "n_steps"} and model.replay_buffer is not None:
        model.replay_buffer_kwargs = {name: changed.get(name, old) for name, old in model.replay_buffer_kwargs.items()}
        buffers.set_returns(model.replay_buffer, buffer_spec(model))


def is_placeholder(callback: BaseCallback) -> bool:
    """Whether this is what SB3 makes when it is given no callback."""
    return type(callback) is ConvertCallback and callback.callback is None


@contextmanager
def running(model: "DoubleDQN", callback: MaybeCallback, n_steps: int, has_bar: bool) -> Iterator[Any]:
    """Around one call of ``learn``. It gives the callbacks, with any progress bar of the model's among them."""
    ensure_buffer(model)
    bar: Any = None if has_bar or model.progress is None else model.progress(n_steps)
    callbacks: Any = callback
    if bar is not None:
        given = callback if isinstance(callback, list) else [callback] if callback else []
        callbacks = [*(each if isinstance(each, BaseCallback) else ConvertCallback(each) for each in given), bar]
    may_meddle = callback is not None and not isinstance(callback, Onlookers)
    try:
        with model._engine.running(model, has_callbacks=may_meddle), closing(bar) if bar else nullcontext():
            yield callbacks
    except finite.NotFiniteError:
        model._last_obs = None  # so that the next call starts a new episode
        raise
    finally:
        model._is_exploring = False
    if 0 < model._total_timesteps <= model.num_timesteps and not model._n_updates and model.gradient_steps:
        warnings.warn(
            f"The model has made no update yet, so it has learned nothing: updates begin after learning_starts="
            f"{model.learning_starts:,} steps. Call learn() again, or lower learning_starts.",
            stacklevel=4,
        )


def begin_run(model: "DoubleDQN", total_timesteps: int, reset_num_timesteps: bool) -> int:
    """All that comes before SB3 resets the environment. Returns the number of steps to take."""
    follow_settings(model)
    adopt_env(model)
    facts = env_checks.check_for_learning(model.env, model.stop_when_solved)
    run, life = model._run, model.lifetime_steps
    if facts.backend is not None:
        model._log(f"Back end: {facts.backend}")
    model._takeovers.announce(model)
    if reset_num_timesteps or model._last_obs is None:  # SB3 is about to reset the environment
        model.env_record.watch_next_reset(model.env)
        end_episodes(model.replay_buffer)
        model._random_actions = RandomActions()
        model._team.restart_turns(model)
    if reset_num_timesteps or model.num_timesteps == 0:
        run.begin(total_timesteps, model.num_timesteps)
        model.num_timesteps, model._solving = 0, SolveTracker()
    elif model._last_obs is not None:  # the steps by which a call has overshot count toward one that goes straight on
        total_timesteps -= max(model.num_timesteps - model._total_timesteps, 0) * bool(model._total_timesteps)
    model._solving.threshold = facts.reward_threshold
    model._epsilon.begin_run(life, resets_steps=reset_num_timesteps)
    model._apply_weight_decay()
    if not life:  # better to hear now than after the run that something cannot be saved
        saving.try_saving(model)

    experience = MOST_REFILL_STEPS if model.imported else life
    if refill := refill_steps(model.replay_buffer, experience, total_timesteps):
        model._log(f"Refilling the replay buffer for {refill:,} steps before learning goes on")
    run.refilled_at = model.num_timesteps + refill
    return total_timesteps
