"""The student asks inside its reasoning, and a simulated user replies. See docs/pir.md."""

from odqs.environments.pir.environment import PirEnvironment as PirEnvironment
