"""The arithmetic of acting and of a gradient step. An edit in this folder has all of it compiled again."""

# The kinds of layer
LINEAR, NOISY, CONVOLUTION, LAYER_NORM, RELU, TANH, COLUMNS, JOIN, JOINT_VALUES, DUELING = range(10)
