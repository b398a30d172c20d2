# A baseline: SB3's own DQN, as near to ddqn.yml as its arguments allow.
# It differs in its Huber loss, its gradient clipping and its linear epsilon.
Banana-v0: &banana
  n_timesteps: 600000
  policy: MlpPolicy
  policy_kwargs:
    net_arch: [100, 100]
  learning_rate: 0.0005
  buffer_size: 100000
  learning_starts: 64
  batch_size: 64
  gamma: 0.99
  train_freq: 4
  tau: 0.001
  target_update_interval: 4 # environment steps, so once per gradient step
  exploration_fraction: 0.2
  exploration_final_eps: 0.01

BananaMemory-v0: *banana
