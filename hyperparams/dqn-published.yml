# The published plain DQN, which reached a mean of 13.26 by episode 600 on the real player.
# It runs with --algo ddqn, because SB3's own DQN has neither its loss nor its epsilon schedule.
# python -m rl_zoo3.train --algo ddqn --env Banana-v0 -conf dqn-published.yml

Banana-v0:
  n_timesteps: 600000
  policy: MlpPolicy
  policy_kwargs:
    net_arch: [64, 64]
  target_rule: vanilla
  replay_buffer_kwargs:
    handle_timeout_termination: false # assumed: step 300 counts as terminal
  gamma: 0.99
  tau: 0.001
  learning_rate: 0.0005
  batch_size: 64
  train_freq: 4
  buffer_size: 100000
  learning_starts: 4000
  exploration_initial_eps: 1.0
  exploration_decay: 0.995 # assumed: it fits the step at which the published epsilon reaches its floor
  exploration_final_eps: 0.01
