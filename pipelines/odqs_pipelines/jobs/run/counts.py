"""Episodes as they come in: their tally, and what they foretell of the whole run."""

from odqs.core.forecast import Forecast, Forecaster
from odqs.core.records import Episode, Usage
from odqs.method.pairs import Pair
from odqs.recipe import Recipe
from odqs.storage.run import Status
from odqs_pipelines.jobs.export.exclusion import Exclusion, as_skipped
from odqs_pipelines.results.summary import Tally


class Counts:
    def __init__(self, recipe: Recipe) -> None:
        self._tally, self._exclusion = Tally(recipe.pairs), Exclusion(recipe.pairs)
        self._forecaster = Forecaster(recipe.ask.candidates - 1, recipe.stop.pairs)
        self.summary = self._tally.summary

    def add(self, episode: Episode) -> list[Pair]:
        """Count an episode, and give its pairs. An excluded task has none."""
        before = self.summary.pairs
        added = self._tally.add(as_skipped(episode) if self._exclusion.covers(episode) else episode)
        used = sum(episode.usage.values(), Usage())
        self._forecaster.add(pairs=self.summary.pairs - before, tokens=used.tokens, usd=used.usd)
        return added.pairs

    def forecast(self, status: Status) -> Forecast:
        """For the status's tasks, at its pace."""
        # A run of format 1 has no busy seconds.
        seconds, busy = status.seconds, status.busy_seconds or status.seconds
        return self._forecaster.forecast(status.tasks, seconds, busy, status.tokens)
