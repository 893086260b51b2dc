"""Users' own requests and conversations."""

from odqs.environments.text.environment import TextEnvironment as TextEnvironment
