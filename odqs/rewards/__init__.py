"""Rewards for online RL, and rollouts in which a policy's questions get real replies."""

from odqs.rewards.functions import Rewards
from odqs.rewards.respondent import Chat

__all__ = ["Chat", "Rewards"]
