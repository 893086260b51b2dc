"""Math tasks, complete and with a premise missing."""

from odqs.environments.premise.environment import PremiseEnvironment as PremiseEnvironment
