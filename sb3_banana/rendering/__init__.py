"""Pictures of an episode, and the window that shows them."""
