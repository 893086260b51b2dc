"""Rewards for online RL, and rollouts in which a policy's questions get real replies."""

from odqs.rl.functions import Rewards
from odqs.rl.respondent import Chat

__all__ = ["Chat", "Rewards"]
