# The highest scores that we found within 15 minutes of one core. docs/results.md has the results.
# python -m rl_zoo3.train --algo ddqn --env BananaMemory-v0 -conf ddqn-best.yml

Banana-v0: &best
  n_timesteps: 8000000
  policy: MlpPolicy
  policy_kwargs:
    net_arch: [128, 128, 128]
  mirror: true # the task is left-right symmetric
  n_steps: 6 # the rays often lose sight of a banana, and a long return still counts it
  cut_returns: false # tuned with returns that run on through random actions
  gamma: 0.95
  gap_penalty: 0.5 # a wasted step costs little, so the Q-values of good and bad actions lie close together
  tau: 0.01
  learning_rate: lin_0.001 # falls to zero
  # Simulator steps are cheaper than gradient steps, so play a lot and replay each transition only four times.
  n_envs: 32
  train_freq: 1 # steps of all 32 envs
  batch_size: 128
  buffer_size: 1000000
  learning_starts: 2000
  exploration_initial_eps: 0.3
  exploration_decay: 0.995
  exploration_final_eps: 0.01

BananaMemory-v0:
  <<: *best
  n_timesteps: 5000000
  n_steps: 4
  cut_returns: false # tuned with returns that run on through random actions
  gamma: 0.96
