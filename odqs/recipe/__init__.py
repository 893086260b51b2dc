"""A recipe: its keys, how its file is read, and whether a run may resume under it."""

from odqs.recipe.keys import Models, PairRules, Recipe, Role, Step

__all__ = ["Models", "PairRules", "Recipe", "Role", "Step"]
