# The highest scores that we found within ten minutes of one core. docs/memory.md has the results.
# python -m rl_zoo3.train --algo ddqn --env BananaMemory-v0 -conf ddqn-best.yml

Banana-v0: &best
  n_timesteps: 2500000
  policy: MlpPolicy
  policy_kwargs:
    net_arch: [128, 128]
  mirror: true # the task is left-right symmetric
  n_steps: 3
  gamma: 0.95
  tau: 0.01
  learning_rate: lin_0.001 # falls to zero
  # Simulator steps are cheaper than gradient steps, so play a lot and replay each transition only four times.
  n_envs: 16
  train_freq: 2 # steps of all 16 envs
  batch_size: 128
  buffer_size: 1000000
  learning_starts: 2000
  exploration_initial_eps: 0.3
  exploration_decay: 0.995
  exploration_final_eps: 0.01

BananaMemory-v0:
  <<: *best
  n_timesteps: 3000000
  gamma: 0.96
