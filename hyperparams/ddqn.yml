# python -m rl_zoo3.train --algo ddqn --env Banana-v0
# docs/algorithms.md explains every setting. Those under Banana-v0 are the defaults of the class, but for predict_with.

Banana-v0: &banana
  mask_source: auto # for an ML-Agents player with another task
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
  cut_returns: false # tuned with returns that run on through random actions
  gamma: 0.99
  tau: 0.02
  learning_rate: 0.0003 # more overfits the first few episodes
  learning_starts: 900
  exploration_decay: 0.82
  exploration_final_eps: 0.03
  # Forward, backward, left, right. With equal weights, about one seed in four first learns to drive backward.
  exploration_weights: [4, 0, 1, 1]

# From the camera, on one core. docs/training.md gives the reasons, and docs/results.md the results.
VisualBanana-v0:
  n_timesteps: 2400000 # environment steps: 8,000 episodes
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
  n_steps: 6 # long returns show the cost of turning on the spot
  cut_returns: false # tuned with returns that run on through random actions
  gap_penalty: 0.6 # and so do wider gaps between the actions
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

# The default entry learns this task too, but takes several times as long. docs/results.md has the results.
CartPole-v1:
  n_timesteps: 50000
  policy: MlpPolicy
  policy_kwargs:
    net_arch: [64, 64]
  target_rule: double # with the randomized rule, some seeds diverge
  loss: huber
  max_grad_norm: 10
  n_steps: 20 # the cart drifts off the track long after the push that caused it
  cut_returns: false # tuned with returns that run on through random actions
  gamma: 0.995
  tau: 0.02
  predict_with: target
  learning_rate: 0.004
  learning_rate_halved_at: 8000
  batch_size: 128
  train_freq: 8
  replay_ratio: 0.5
  buffer_size: 100000
  learning_starts: 1000
  exploration_steps: 8000
  exploration_final_eps: 0.1

# The next three are tuned for their tasks, on which the default entry ends a little lower.
MountainCar-v0:
  n_timesteps: 120000
  policy: MlpPolicy
  policy_kwargs:
    net_arch: [128, 128]
  loss: huber
  max_grad_norm: 10
  n_steps: 3
  cut_returns: false # tuned with returns that run on through random actions
  gamma: 0.99
  target_update_interval: 300 # a copy, every so many environment steps
  learning_rate: lin_0.004
  batch_size: 128
  train_freq: 16
  gradient_steps: 8
  buffer_size: 20000
  learning_starts: 1000
  exploration_fraction: 0.2
  exploration_final_eps: 0.04

Acrobot-v1:
  n_timesteps: 100000
  n_envs: 8
  policy: MlpPolicy
  policy_kwargs:
    net_arch: [64, 64, 64]
  gamma: 0.98
  tau: 0.03
  learning_rate: lin_0.004
  batch_size: 128
  train_freq: 1
  gradient_steps: 8
  buffer_size: 50000
  learning_starts: 1000
  exploration_fraction: 0.15
  exploration_final_eps: 0.1
  exploration_hold: 40 # without held actions, an unlucky seed never reaches the goal

LunarLander-v3:
  n_timesteps: 100000
  n_envs: 4
  policy: MlpPolicy
  policy_kwargs:
    net_arch: [128, 128, 128]
  # The task is left-right symmetric: the legs and the side engines swap, and x and the angle change sign.
  mirror: [[0, 1, 2, 3, 4, 5, 7, 6], [-1, 1, -1, 1, -1, -1, 1, 1], [0, 3, 2, 1]]
  target_rule: double
  max_grad_norm: 10
  n_steps: 4
  cut_returns: false # tuned with returns that run on through random actions
  gap_penalty: 0.5
  gamma: 0.997 # with less, hovering costs too little, and the lander may never come down
  tau: 0.01
  learning_rate: lin_0.001
  batch_size: 128
  train_freq: 2
  gradient_steps: 8
  buffer_size: 100000
  learning_starts: 1000
  exploration_fraction: 0.1
  exploration_final_eps: 0.03

# All five games of MinAtar.
MinAtar: &minatar
  n_timesteps: 1000000
  n_envs: 16
  policy: MlpPolicy
  policy_kwargs:
    net_arch: [128, 128]
  scaling: true
  planes: true # centres the board on the player, without which Asterix is hardly learned
  target_rule: double
  n_steps: 3
  cut_returns: false # tuned with returns that run on through random actions
  gap_penalty: 0.5
  gamma: 0.98
  tau: 0.05
  predict_with: target
  learning_rate: 0.001
  learning_rate_halved_at: 200000
  weight_decay: 0.1
  batch_size: 64
  train_freq: 1 # steps of all 16 envs
  replay_ratio: 0.08
  buffer_size: 300000 # transitions, of up to 2 kB
  learning_starts: 10000
  exploration_steps: 50000
  exploration_final_eps: 0.01 # one random action can end an episode

MinAtar/SpaceInvaders-v1:
  <<: *minatar
  n_timesteps: 1600000 # this game takes longer to learn

# Any Atari game. Not tuned: Zoo's settings for DQN, with the double rule, a larger buffer and an earlier start.
atari:
  n_timesteps: 10000000
  env_wrapper: stable_baselines3.common.atari_wrappers.AtariWrapper
  env_kwargs: {frameskip: 1} # the wrapper skips 4 frames itself
  frame_stack: 4
  policy: CnnPolicy
  target_rule: double
  loss: huber
  max_grad_norm: 10
  gamma: 0.99
  target_update_interval: 1000
  learning_rate: 0.0001
  batch_size: 32
  train_freq: 4
  buffer_size: 250000 # 1.8 GB when full, since each frame is stored once
  learning_starts: 2000
  exploration_fraction: 0.1
  exploration_final_eps: 0.01

# Any other environment. Nothing here depends on the length of the run, so training for longer is just more steps.
default:
  n_timesteps: 100000
  policy: auto # the one that fits the observations
  policy_kwargs:
    net_arch: [128, 128]
  mask_source: auto # obey the environment's action masks, if it has any
  scaling: true # the size of observations and rewards does not matter
  planes: true # read a board as planes of flags, centred on the piece that moves
  gamma: auto # a few learners race, and their scores choose these two
  weight_decay: auto
  novelty: true # look for new observations while hardly any reward has been found
  target_rule: double
  n_steps: 3
  gap_penalty: 0.5
  tau: 0.02
  predict_with: target
  learning_rate: 0.0015
  learning_rate_halved_at: 25000 # environment steps. It is a third at twice as many, and so on.
  batch_size: 64
  train_freq: 8
  replay_ratio: 0.5 # gradient steps for each environment step
  buffer_size: 100000
  learning_starts: 1000
  exploration_steps: 6000 # epsilon falls linearly over this many
  exploration_final_eps: 0.15 # with less, an agent may settle for a safe but poor habit
  exploration_hold: 40 # steps at most
