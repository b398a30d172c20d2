# A good agent in a few seconds. docs/results.md has the results.
# python -m rl_zoo3.train --algo ddqn --env Banana-v0 -conf ddqn-quick.yml

Banana-v0:
  n_timesteps: 192000 # environment steps: 640 episodes
  policy: MlpPolicy
  policy_kwargs:
    net_arch: [64, 64]
  mirror: true # the task is left-right symmetric
  target_rule: double
  n_steps: 5
  cut_returns: false # tuned with returns that run on through random actions
  gamma: 0.95
  gap_penalty: 0.5
  tau: 0.03
  predict_with: target
  learning_rate: lin_0.003 # falls to zero
  weight_decay: 0.1
  n_envs: 16
  train_freq: 1 # steps of all 16 envs
  batch_size: 128
  buffer_size: 200000
  learning_starts: 2000
  exploration_fraction: 0.2
  exploration_initial_eps: 0.5
  exploration_final_eps: 0.01
