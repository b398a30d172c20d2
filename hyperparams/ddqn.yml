# python -m rl_zoo3.train --algo ddqn --env Banana-v0
# docs/algorithm.md explains every setting. Those under Banana-v0 are the defaults of the class, but for predict_with.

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
  predict_with: target # the saved agent plays with this slow average of the online network; online is the other choice

  learning_rate: 0.0005
  batch_size: 64
  train_freq: 4 # environment steps per gradient step
  buffer_size: 100000 # transitions
  learning_starts: 64 # environment steps

  exploration_initial_eps: 1.0
  exploration_decay: 0.995 # per finished episode
  exploration_final_eps: 0.01

# Solves the task at about episode 100, the earliest possible.
BananaMemory-v0:
  <<: *banana
  n_timesteps: 150000
  mirror: true # the task is left-right symmetric
  n_steps: 3
  gamma: 0.99
  tau: 0.02
  predict_with: online
  learning_rate: 0.0003 # more overfits the first few episodes
  learning_starts: 900
  exploration_decay: 0.82
  exploration_final_eps: 0.03
  # Forward, backward, left, right. With equal weights, about one seed in four first learns to drive backward.
  exploration_weights: [4, 0, 1, 1]

# From the camera, on one core. docs/pixels.md gives the reasons and the results.
VisualBanana-v0:
  n_timesteps: 1536000 # environment steps: 5,120 episodes
  n_envs: 16 # they share a forward pass
  env_kwargs:
    frame_size: 14
    below_horizon: true
  frame_stack: 4 # 3 x frame_stack must stay below frame_size, or SB3 takes the rows for channels

  policy: sb3_banana.ddqn.cnn.SmallCnnPolicy
  policy_kwargs:
    optimizer_kwargs: {fused: true}

  target_rule: double
  mirror: true
  n_steps: 8 # long returns show the cost of turning on the spot
  gamma: 0.94
  tau: 0.02

  learning_rate: lin_0.001 # falls linearly to 0
  batch_size: 64
  train_freq: 100 # steps of all 16 envs, during which the policy stays fixed, as it does in an evaluation
  gradient_steps: 100
  buffer_size: 500000 # transitions, of about 700 bytes
  learning_starts: 4800 # environment steps

  exploration_decay: 0.975 # per finished episode
  exploration_final_eps: 0.01

# docs/rainbow.md has the results.
CartPole-v1:
  n_timesteps: 300000
  stop_when_solved: true # at 475; most seeds need far fewer steps
  policy: MlpPolicy
  policy_kwargs:
    net_arch: [100, 100]
  n_steps: 20 # the cart drifts off the track long after the push that caused it
  gamma: 0.99
  tau: 0.01
  learning_rate: lin_0.0003 # falls linearly to 0
  batch_size: 64
  train_freq: 4
  buffer_size: 300000
  learning_starts: 1000
  exploration_decay: 0.97
  exploration_final_eps: 0.01

# Any other environment starts from the same settings.
default:
  <<: *banana
  predict_with: online
