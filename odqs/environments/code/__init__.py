"""Python functions, graded by hidden tests."""

from odqs.environments.code.environment import CodeEnvironment as CodeEnvironment
