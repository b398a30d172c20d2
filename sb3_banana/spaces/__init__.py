"""From a task's observations, masks and actions to those of the network, and back."""
