"""A run's counts so far, which the schedule, the progress line and the forecast go by."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from odqs.core.forecast import Amounts, Forecast, Forecaster
from odqs.recipe import PairRules, Recipe
from odqs.scoring.pairs import answers_allowed
from odqs.storage.folder import Folder
from odqs.storage.run import Status
from odqs.storage.shards import EPISODES
from odqs_pipelines.results.summary import ROLE_OF_STEP
from odqs_workers.stints import TALLY_JSON, Tally, hash_of_rules, tally_of

_ENOUGH_TEXTS = 10


def stored_tallies(folder: Folder, rules: PairRules) -> Iterator[Tally]:
    """Each stored episode's, once. A shard that has none under these rules is read whole."""
    wanted, seen = hash_of_rules(rules), defaultdict[int, set[str]](set)
    for name, cells in EPISODES.column_by_shard(folder, "tally"):
        tallies = [TALLY_JSON.validate_json(cell) for cell in cells if cell]
        if not tallies or tallies[0].rules != wanted:
            tallies = [tally_of(episode, rules) for episode in EPISODES.of_shard(folder, name)]
        for tally in tallies:
            if tally.task_id not in seen[tally.play]:
                seen[tally.play].add(tally.task_id)
                yield tally


class Counter:
    """Counts episodes under a recipe. `pairs` is as many as export will keep."""

    def __init__(self, recipe: Recipe, tallies: Iterable[Tally] = ()) -> None:
        self._recipe, self._excluded = recipe, frozenset(recipe.pairs.exclude_tasks)
        self._prices = {name: role.prices for name, role in recipe.roles.items()}
        self._pair_ids: set[str] = set()
        self._capped: dict[str, int] = {}
        self._asking = self._answering = 0
        self._replies = self._cut_off_replies = self._solutions = self._cut_off_solutions = 0
        self.done = self.skipped = self.pairs = 0
        self.pairs_each, self.tokens_each, self.usd_each = Amounts(), Amounts(), Amounts()
        self.amounts = self.pairs_each, self.tokens_each, self.usd_each
        for tally in tallies:
            self.add(tally)

    def add(self, tally: Tally) -> Sequence[float]:
        """Return what the episode adds to each of `amounts`. An excluded task counts as skipped."""
        before = self.pairs
        if tally.is_done and tally.task_id not in self._excluded:
            self.done += 1
            answers = self._new_pairs(tally)
            self._answering += answers.count(True)
            self._asking += answers.count(False)
            allowed = answers_allowed(self._recipe.pairs, asking=self._asking)
            self.pairs = self._asking + int(min(self._answering, allowed))
        else:
            self.skipped += 1
        self._replies += tally.replies
        self._cut_off_replies += tally.cut_off_replies
        self._solutions += tally.solutions
        self._cut_off_solutions += tally.cut_off_solutions
        tokens = sum(prompt + output for prompt, _, output in tally.tokens.values())
        added = self.pairs - before, tokens, self._usd(tally)
        for amounts, amount in zip(self.amounts, added, strict=True):
            amounts.add(amount)
        return added

    @property
    def waiting_pairs(self) -> int:
        """The pairs that prefer answering, and that more pairs with a question would let in."""
        held_back = self._asking + self._answering - self.pairs
        return held_back if self._recipe.pairs.max_answer_share else 0

    @property
    def ended(self) -> int:
        return self.done + self.skipped

    @property
    def teacher_cut_off(self) -> str | None:
        """What to do, if most of the teacher's texts were cut off."""
        for cut_off, count, what in [
            (self._cut_off_replies, self._replies, "replies"),
            (self._cut_off_solutions, self._solutions, "solutions"),
        ]:
            if count >= _ENOUGH_TEXTS and 2 * cut_off > count:
                return (
                    f"{cut_off} of its {count} {what} reached the token limit, and were not "
                    "scored. Raise reply.max_tokens, which also has to hold any reasoning."
                )
        return None

    def forecast(self, status: Status, sample: Sequence[Amounts] = ()) -> Forecast:
        """For the status's tasks, at its pace, from a `sample` of the amounts or else from all."""
        recipe, (pairs, tokens, usd) = self._recipe, sample or self.amounts
        most_pairs = recipe.ask.candidates + recipe.dialogue.may_answer - (not recipe.peer)
        forecaster = Forecaster(most_pairs, recipe.stop.pairs, pairs, tokens, usd, status.usd)
        seconds, busy = status.seconds, status.busy_seconds or status.seconds
        return forecaster.forecast(status.tasks, seconds, busy, status.tokens)

    def _new_pairs(self, tally: Tally) -> list[bool]:
        """For each new pair within `pairs.max_per_task`, whether it prefers answering."""
        new = [answers for pair_id, answers in tally.pairs.items() if pair_id not in self._pair_ids]
        self._pair_ids.update(tally.pairs)
        if (cap := self._recipe.pairs.max_per_task) is not None:
            used = self._capped.get(tally.task_id, 0)
            new = new[: cap - used]
            self._capped[tally.task_id] = used + len(new)
        return new

    def _usd(self, tally: Tally) -> float:
        # A role may have got its prices since the episode was played.
        priced = (
            prices.usd(*tokens)
            for step, tokens in tally.tokens.items()
            if (prices := self._prices.get(ROLE_OF_STEP[step]))
        )
        return max(tally.usd, sum(priced))
