"""The Gymnasium environments, and their pictures."""
