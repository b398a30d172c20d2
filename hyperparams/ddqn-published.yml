# The published randomized Double DQN, which solved the task on the real player within 700 episodes.
# python -m rl_zoo3.train --algo ddqn --env Banana-v0 -conf ddqn-published.yml

Banana-v0:
  n_timesteps: 600000
  policy: MlpPolicy
  policy_kwargs:
    net_arch: [100, 100]
  target_rule: randomized
  # These two are where ddqn.yml departs from it.
  detach_target: false
  replay_buffer_kwargs:
    handle_timeout_termination: false # step 300 counts as terminal
  gamma: 0.99
  tau: 0.001
  learning_rate: 0.0005
  batch_size: 64
  train_freq: 4
  buffer_size: 100000
  learning_starts: 64
  exploration_initial_eps: 1.0
  exploration_decay: 0.995
  exploration_final_eps: 0.01 # assumed: its author gives no floor
