!!python/object/apply:collections.OrderedDict
- - - batch_size
    - 64
  - - buffer_size
    - 100
  - - cut_returns
    - false
  - - env_kwargs
    - below_horizon: true
      frame_size: 14
  - - exploration_decay
    - 0.975
  - - exploration_final_eps
    - 0.01
  - - frame_stack
    - 4
  - - gamma
    - 0.94
  - - gap_penalty
    - 0.6
  - - gradient_steps
    - 100
  - - learning_rate
    - lin_0.001
  - - learning_starts
    - 700
  - - mirror
    - true
  - - n_envs
    - 1
  - - n_steps
    - 6
  - - n_timesteps
    - 2400000
  - - policy
    - sb3_banana.ddqn.cnn.SmallCnnPolicy
  - - policy_kwargs
    - features_extractor_kwargs:
        features_dim: 4
        n_filters: 1
      optimizer_kwargs:
        fused: true
  - - target_rule
    - double
  - - tau
    - 0.02
  - - train_freq
    - 100
