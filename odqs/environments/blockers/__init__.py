"""Tasks that hide facts which only a precise question uncovers, after HiL-Bench."""

from odqs.environments.blockers.environment import BlockersEnvironment as BlockersEnvironment
