# python -m rl_zoo3.train --algo ddqn --env Banana-v0
# docs/algorithm.md explains every setting. Those under Banana-v0 are also the defaults of the class.

Banana-v0: &banana
  n_timesteps: 600000 # environment steps: 2,000 episodes of 300
  stop_when_solved: false # true ends the run once the mean of the last 100 scores reaches 13

  policy: MlpPolicy
  policy_kwargs:
    net_arch: [100, 100]

  target_rule: randomized # or double, or vanilla
  detach_target: true # false lets the gradient through the next value, when the online network gives it
  loss: mse # or huber
  gamma: 0.99
  tau: 0.001 # how far the target network moves after every gradient step

  learning_rate: 0.0005
  batch_size: 64
  train_freq: 4 # environment steps per gradient step
  buffer_size: 100000 # transitions
  learning_starts: 64 # environment steps

  exploration_initial_eps: 1.0
  exploration_decay: 0.995 # per finished episode
  exploration_final_eps: 0.01

# Any other environment starts from the same settings.
default: *banana
