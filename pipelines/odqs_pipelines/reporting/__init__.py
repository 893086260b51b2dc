"""The report: what a run's data is worth, gathered in one pass and in bounded memory."""

from collections.abc import Sequence

from odqs.pairs import Pair, Pairing
from odqs.recipe import Recipe
from odqs.records import Episode
from odqs_pipelines.quality import Quality
from odqs_pipelines.reporting.checks import CHECKS
from odqs_pipelines.reporting.curve import Curve
from odqs_pipelines.reporting.signs import Signs
from odqs_pipelines.summary import Summary


class Report:
    """`recipe.pairs` holds the rules of this export."""

    def __init__(self, recipe: Recipe) -> None:
        value = Pairing(recipe.pairs).value
        self._recipe = recipe
        self._curve = Curve(recipe.dialogue.turns, value)
        self._signs = Signs(recipe, value)

    def add(self, episode: Episode, pairs: Sequence[Pair]) -> None:
        self._curve.add(episode)
        self._signs.add(episode, pairs)

    def quality(self) -> Quality:
        signs = self._signs.measured()
        return Quality(
            k=self._recipe.pairs.k or self._recipe.score.k,
            curve=self._curve.points(),
            curve_episodes=self._curve.episodes,
            signs=signs,
            warnings=[
                CHECKS[name].warning(sign.estimate)
                for name, sign in signs.items()
                if sign.estimate and sign.finding == "warning"
            ],
        )

    def page(self, summary: Summary) -> str:
        return "<!doctype html><title>ODQS report</title>"
