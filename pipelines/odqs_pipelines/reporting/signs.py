"""Measures the signs that `checks` defines, as episodes stream by."""

from collections.abc import Sequence

from odqs.core.records import LEAKS, Episode, Flag
from odqs.core.seeds import stable_hash
from odqs.core.statistics import share
from odqs.method.pairs import Pair
from odqs.recipe import Recipe
from odqs_pipelines.reporting.checks import CHECKS
from odqs_pipelines.reporting.curve import Value, average_candidate, unbiased
from odqs_pipelines.reporting.ratio import Ratio
from odqs_pipelines.reporting.wording import Openings, content_words, rewords
from odqs_pipelines.results.merging import Mergeable
from odqs_pipelines.results.quality import Sign, counted


class Signs(Mergeable):
    def __init__(self, recipe: Recipe, value: Value) -> None:
        self._recipe, self._value = recipe, value
        self._ratios = {name: Ratio() for name in CHECKS if name != "template"}
        self.openings = Openings()
        self._adaptive = 0

    def add(self, episode: Episode, pairs: Sequence[Pair]) -> None:
        self._add_repeats(episode)
        self._add_opening(episode)
        self._add_decay(episode)
        self._add_leaks(episode)
        for pair in pairs:
            # Answering at once is always short, and is meant to be told from a question.
            if not (pair.chosen.answers or pair.rejected.answers):
                extra = len(pair.chosen.completion) - len(pair.rejected.completion)
                self._ratios["length"].add(episode.task_hash, float(extra > 0) if extra else 0.5)
            leaked = not LEAKS.isdisjoint(pair.chosen.flags)
            self._ratios["kept_leaks"].add(episode.task_hash, leaked)

    def measured(self) -> dict[str, Sign]:
        applies = {
            "kept_leaks": self._recipe.dialogue.leaks == "keep",
            "leaks": self._recipe.teacher is not None,
        }
        return {name: self._sign(name) for name in CHECKS if applies.get(name, True)}

    def _sign(self, name: str) -> Sign:
        check = CHECKS[name]
        if name == "template":
            (_, hits), n = self.openings.commonest(), self.openings.questions
            return check.sign(share(hits, n) if n else None, count=n, tasks=n)
        ratio, estimate = self._ratios[name], None
        if ratio.count:
            estimate = ratio.share() if check.unit == "share" else ratio.mean(least=-1)
        left_out = ""
        if name == "decay" and self._adaptive:
            left_out = (
                f"leaves out {counted(self._adaptive, 'episode')} with adaptive scores, which are "
                "biased: run with score.method=fixed"
            )
        return check.sign(estimate, count=round(ratio.count), tasks=ratio.tasks, left_out=left_out)

    def _add_repeats(self, episode: Episode) -> None:
        asked: list[frozenset[str]] = []
        later = repeats = circles = 0
        for turn in episode.turns:
            for candidate in turn.candidates if asked else ():
                if candidate.answers or candidate.origin != "student":
                    continue
                later += 1
                if Flag.REPEAT in candidate.flags:
                    repeats += 1
                else:
                    words = content_words(candidate.question)
                    circles += any(rewords(words, earlier) for earlier in asked)
            if turn.taken:
                asked.append(content_words(turn.taken.question))
        self._ratios["repeats"].add(episode.task_hash, repeats, later)
        self._ratios["circles"].add(episode.task_hash, circles, later)

    def _add_opening(self, episode: Episode) -> None:
        # One question a task: a task's own questions open alike with no template at work.
        winners = (t.candidates[t.best] for t in episode.turns if t.best is not None)
        # A move with no word in it, such as a guess at a number, has no wording to vary.
        best = [c.question for c in winners if not c.answers and any(map(str.isalpha, c.question))]
        if best and episode.play == 0:
            self.openings.add(best[stable_hash("opening", episode.task_hash) % len(best)])

    def _add_decay(self, episode: Episode) -> None:
        # Each episode is set against itself, so easy tasks that leave early don't read as decay.
        averages = (average_candidate(turn, self._value) for turn in episode.turns)
        scored = [average for average in averages if average is not None]
        if len(scored) > 1 and unbiased(episode):
            self._ratios["decay"].add(episode.task_hash, scored[-1] - scored[0])
        elif len(scored) > 1:
            self._adaptive += 1

    def _add_leaks(self, episode: Episode) -> None:
        # Format 1 does not mark a second try, which there comes after all the first ones.
        most = self._recipe.reply.samples if isinstance(self._recipe.reply.samples, int) else None
        asked = (candidate for turn in episode.turns for candidate in turn.candidates)
        replies = [r for c in asked for r in [r for r in c.replies if not r.again][:most]]
        leaked = sum(reply.leak is not None for reply in replies)
        self._ratios["leaks"].add(episode.task_hash, leaked, len(replies))
