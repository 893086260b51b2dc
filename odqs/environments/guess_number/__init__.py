"""AR-Bench's number game."""

from odqs.environments.guess_number.environment import (
    GuessNumberEnvironment as GuessNumberEnvironment,
)
