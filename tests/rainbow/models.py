"""Small Rainbow models for the tests."""

from stable_baselines3.common.env_util import make_vec_env

from sb3_banana import Rainbow

ALL_OFF = {"dueling": False, "prioritized": False, "noisy": False, "n_atoms": 1}
SWITCHES = {
    "none": ALL_OFF,
    "dueling": {**ALL_OFF, "dueling": True},
    "prioritized": {**ALL_OFF, "prioritized": True},
    "noisy": {**ALL_OFF, "noisy": True},
    "c51": {**ALL_OFF, "n_atoms": 11},
    "all": {"n_atoms": 11},
}


def short_episodes(env_id="CartPole-v1", n_envs=1):
    return make_vec_env(env_id, n_envs, env_kwargs={"max_episode_steps": 17})  # CartPole then ends in both ways


def make(env=None, cls=Rainbow, policy="MlpPolicy", n_envs=1, net_arch=(16, 12), policy_kwargs=None, **settings):
    settings = {"buffer_size": 60, "batch_size": 16, "tau": 0.05, "learning_starts": 20, "seed": 1, **settings}
    policy_kwargs = {"net_arch": list(net_arch), **(policy_kwargs or {})}
    return cls(policy, env or short_episodes(n_envs=n_envs), policy_kwargs=policy_kwargs, **settings)
