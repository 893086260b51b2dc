"""The report: what a run's data is worth, gathered in one pass and in bounded memory."""

from collections import Counter
from collections.abc import Sequence

from odqs.pairs import Pair, Pairing
from odqs.recipe import Recipe
from odqs.records import Episode
from odqs_pipelines.quality import Quality
from odqs_pipelines.reporting.checks import CHECKS, MIN_TASKS
from odqs_pipelines.reporting.curve import Curve
from odqs_pipelines.reporting.funnel import Funnel
from odqs_pipelines.reporting.margins import Margins
from odqs_pipelines.reporting.outcomes import Outcomes
from odqs_pipelines.reporting.page import render
from odqs_pipelines.reporting.sample import Sample
from odqs_pipelines.reporting.signs import Signs
from odqs_pipelines.summary import ROLE_OF_STEP, Summary


class Report:
    """`recipe.pairs` holds the rules of this export."""

    def __init__(self, recipe: Recipe) -> None:
        pairing = Pairing(recipe.pairs)
        self._recipe = recipe
        self._curve = Curve(recipe.dialogue.turns, pairing.value)
        self._signs = Signs(recipe, pairing.value)
        self._margins = Margins(pairing)
        self._funnel = Funnel()
        self._outcomes = Outcomes()
        self._sample = Sample(pairing.value)
        self._episodes_by_turn: Counter[int] = Counter()
        self._pairs_by_turn: Counter[int] = Counter()

    def add(self, episode: Episode, pairs: Sequence[Pair]) -> None:
        self._curve.add(episode)
        self._signs.add(episode, pairs)
        self._margins.add(episode, pairs)
        self._funnel.add(episode)
        self._outcomes.add(episode)
        self._sample.add(episode, pairs)
        self._episodes_by_turn.update(range(len(episode.turns)))
        self._pairs_by_turn.update(pair.turn for pair in pairs)

    def quality(self) -> Quality:
        signs = self._signs.measured()
        return Quality(
            k=self._recipe.pairs.k or self._recipe.score.k,
            measure=self._recipe.measure_name,
            outcomes=self._outcomes.estimates(),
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
        """One HTML file that works offline."""
        return render(
            recipe=self._recipe,
            summary=summary,
            quality=summary.quality or self.quality(),
            checks=CHECKS,
            min_tasks=MIN_TASKS,
            opening=self._signs.openings.commonest(),
            margins=self._margins,
            stages=self._funnel.stages(summary),
            sample=self._sample,
            episodes_by_turn=self._episodes_by_turn,
            pairs_by_turn=self._pairs_by_turn,
            role_of_step=ROLE_OF_STEP,
        )
