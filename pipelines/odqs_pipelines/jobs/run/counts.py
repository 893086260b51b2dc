"""Episodes as they come in: their tally, and what they foretell of the whole run."""

from odqs.core.forecast import Forecast, Forecaster
from odqs.core.records import Episode, Usage
from odqs.method.bounds import price
from odqs.method.pairs import Pair
from odqs.recipe import Recipe
from odqs.storage.run import Status
from odqs_pipelines.jobs.export.exclusion import Exclusion, as_skipped
from odqs_pipelines.results.summary import Tally


class Counts:
    def __init__(self, recipe: Recipe) -> None:
        self._tally, self._exclusion = Tally(recipe.pairs), Exclusion(recipe.pairs)
        self._forecaster = Forecaster(recipe.ask.candidates - 1, recipe.stop.pairs)
        self._recipe, self.summary, self.usd = recipe, self._tally.summary, 0.0

    def add(self, episode: Episode) -> list[Pair]:
        """Count an episode, and give its pairs. An excluded task has none."""
        before, spent = self.summary.pairs, self.usd
        added = self._tally.add(as_skipped(episode) if self._exclusion.covers(episode) else episode)
        used = sum(episode.usage.values(), Usage())
        # A role may have got its prices since the episode was played.
        self.usd = max(spent + used.usd, price(self._recipe, self.summary.usage))
        pairs = self.summary.pairs - before
        self._forecaster.add(pairs=pairs, tokens=used.tokens, usd=self.usd - spent)
        return added.pairs

    def forecast(self, status: Status) -> Forecast:
        """For the status's tasks, at its pace."""
        # A run of format 1 has no busy seconds.
        seconds, busy = status.seconds, status.busy_seconds or status.seconds
        found = self._forecaster.forecast(status.tasks, seconds, busy, status.tokens)
        return found.after(seconds=seconds, usd=status.usd)
