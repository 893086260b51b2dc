"""AR-Bench's situation puzzles."""

from odqs.environments.puzzle.environment import PuzzleEnvironment as PuzzleEnvironment
