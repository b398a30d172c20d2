# Solves the plain task as early as possible. docs/results.md has the results.
# python -m rl_zoo3.train --algo ddqn --env Banana-v0 -conf ddqn-fast.yml

Banana-v0:
  n_timesteps: 36000 # environment steps: 120 episodes
  policy: MlpPolicy
  policy_kwargs:
    net_arch: [256]
    # Without weight decay, the network learns the luck of its first few episodes by heart.
    optimizer_kwargs: {weight_decay: 0.0005, fused: true}
  mirror: true # the task is left-right symmetric
  target_rule: double
  n_steps: 2
  cut_returns: false # tuned with returns that run on through random actions
  gamma: 0.993
  tau: 0.02
  learning_rate: lin_0.0005 # falls linearly to 0
  batch_size: 128
  train_freq: 2
  learning_starts: 150
  exploration_decay: 0.75 # per finished episode
  exploration_final_eps: 0.006
  exploration_weights: [9, 0, 1, 1] # forward, backward, left, right
