"""What became of the logged replies."""

from collections import Counter
from collections.abc import Sequence

from odqs.core.records import Candidate, Episode
from odqs.method.pairs import Pair
from odqs_pipelines.reporting.ratio import Ratio
from odqs_pipelines.results.merging import Mergeable
from odqs_pipelines.results.quality import Logged, LoggedKind


class Logs(Mergeable):
    def __init__(self) -> None:
        self._kinds: dict[str, Counter[str]] = {
            kind: Counter() for kind in ("wrong", "right", "asks", "dropped")
        }
        self._beaten = Ratio()

    def add(self, episode: Episode, pairs: Sequence[Pair]) -> None:
        first = (candidate for turn in episode.turns[:1] for candidate in turn.candidates)
        if not (logged := next((c for c in first if c.origin == "logged"), None)):
            return
        self._kinds[_kind(logged)].update(
            episodes=1,
            rejected=any(pair.rejected is logged for pair in pairs),
            chosen=any(pair.chosen is logged for pair in pairs),
        )
        beaten = any(pair.rejected is logged and not pair.chosen.answers for pair in pairs)
        self._beaten.add(episode.family, beaten)

    def measured(self) -> Logged | None:
        if not self._beaten.count:
            return None
        return Logged(
            count=round(self._beaten.count),
            counted="episodes",
            tasks=self._beaten.tasks,
            beaten=self._beaten.share(),
            kinds={kind: LoggedKind(**counts) for kind, counts in self._kinds.items() if counts},
        )


def _kind(logged: Candidate) -> str:
    if not logged.score:
        return "dropped"
    if not logged.answers:
        return "asks"
    return "right" if logged.score.rate == 1 else "wrong"
