from sb3_banana.agents.importing.checkpoints import *  # noqa: F403
