"""What fits a model to a task that nobody has tuned it for."""
