"""AR-Bench's detective cases."""

from odqs.environments.detective.environment import DetectiveEnvironment as DetectiveEnvironment
