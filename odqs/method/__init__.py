"""The method: an episode, who takes part in it, and the interface of an environment."""
