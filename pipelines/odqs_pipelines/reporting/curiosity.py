"""The student's questions by type: how many, when, what they gained and what they drew out."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from odqs.core.records import Candidate, Episode
from odqs.core.statistics import Estimate
from odqs.curiosity.labels import Labels, got_reply
from odqs.curiosity.store import Labeller
from odqs.curiosity.taxonomy import ADVANCED, GROUPS, QUESTION_TYPES, UNKNOWN, Label
from odqs_pipelines.reporting.curve import Value
from odqs_pipelines.reporting.ratio import Ratio
from odqs_pipelines.reporting.wording import content_words
from odqs_pipelines.results.merging import Mergeable
from odqs_pipelines.results.naming import public_name
from odqs_pipelines.results.quality import Curiosity, OfType, TypesAtTurn

# The share of unreadable verdicts at which the rest may no longer stand for all.
_UNREADABLE = 0.2


@dataclass
class _Type(Mergeable):
    questions: int = 0
    share: Ratio = field(default_factory=Ratio)
    gain: Ratio = field(default_factory=Ratio)
    richness: Ratio = field(default_factory=Ratio)

    def measured(self) -> OfType:
        # One task gives no interval for a count that has no upper bound.
        richness = self.richness.mean(0, math.inf) if self.richness.tasks > 1 else None
        return OfType(
            questions=self.questions,
            tasks=self.gain.tasks,
            share=_share(self.share),
            gain=self.gain.mean(least=-1) if self.gain.count else None,
            richness=richness,
        )


@dataclass
class _Turn(Mergeable):
    groups: Counter[str] = field(default_factory=Counter)
    question_types: Counter[str] = field(default_factory=Counter)
    curious: Ratio = field(default_factory=Ratio)
    advanced: Ratio = field(default_factory=Ratio)

    def add(self, task: str, label: Label) -> None:
        self.groups[label.group] += 1
        self.question_types[label.question_type] += 1
        self.curious.add(task, label.group == "curious", label.group != UNKNOWN)
        self.advanced.add(task, label.question_type in ADVANCED, label.question_type != UNKNOWN)

    def measured(self, turn: int) -> TypesAtTurn:
        return TypesAtTurn(
            turn=turn,
            tasks=min(self.curious.tasks, self.advanced.tasks),
            groups={name: self.groups[name] for name in (*GROUPS, UNKNOWN)},
            question_types={name: self.question_types[name] for name in (*QUESTION_TYPES, UNKNOWN)},
            curious=_share(self.curious),
            advanced=_share(self.advanced),
        )


class Types(Mergeable):
    def __init__(self, labeller: Labeller, labels: Labels, value: Value) -> None:
        self._labeller, self._labels, self._value = labeller, labels, value
        grouped = [name for group, types in GROUPS.items() for name in (group, *types)]
        self._curiosity = {name: _Type() for name in (*grouped, UNKNOWN)}
        self._question_types = {name: _Type() for name in (*QUESTION_TYPES, UNKNOWN)}
        self._turns: defaultdict[int, _Turn] = defaultdict(_Turn)
        self._questions = Ratio()
        self._unlabelled = 0

    def add(self, episode: Episode) -> None:
        task, found = episode.task_hash, []
        seen = content_words(episode.task.get("question", ""))
        for number, turn in enumerate(episode.turns, 1):
            if turn.assessment:
                seen |= content_words(f"{turn.assessment.question} {turn.assessment.reply}")
            for candidate in filter(got_reply, turn.candidates):
                if (label := self._labels.of(episode, candidate)) is None:
                    self._unlabelled += 1
                elif candidate.origin == "student":
                    found.append(label)
                    self._turns[number].add(task, label)
                    self._add_effects(task, label, candidate, self._value(turn.baseline), seen)
            for exchange in turn.taken.exchanges[:1] if turn.taken else ():
                seen |= content_words(f"{exchange.question} {exchange.reply}")
        self._questions.add(task, 0, len(found))
        _count(task, self._curiosity, [{label.curiosity, label.group} for label in found])
        _count(task, self._question_types, [{label.question_type} for label in found])

    def measured(self) -> Curiosity:
        return Curiosity(
            judge=public_name(self._labeller.model),
            usd=self._labeller.usd,
            questions=round(self._questions.count),
            tasks=self._questions.tasks,
            unlabelled=self._unlabelled,
            curiosity={name: kind.measured() for name, kind in self._curiosity.items()},
            question_types={name: kind.measured() for name, kind in self._question_types.items()},
            turns=[self._turns[number].measured(number) for number in sorted(self._turns)],
        )

    def warnings(self) -> Iterator[str]:
        if self._unlabelled:
            yield (
                f"{self._unlabelled:,} question(s) have no label yet, and are in no figure by "
                "type. `odqs label` goes on with them."
            )
        unread = self._curiosity[UNKNOWN].questions + self._question_types[UNKNOWN].questions
        if unread > _UNREADABLE * (verdicts := 2 * round(self._questions.count)):
            yield (
                f"{unread:,} of the judge's {verdicts:,} verdicts on types were unreadable. Run "
                "`odqs label --restart` with a stronger judge, or a higher judging.max_tokens."
            )

    def _add_effects(
        self, task: str, label: Label, candidate: Candidate, baseline: float, seen: frozenset[str]
    ) -> None:
        if not (candidate.score and candidate.exchanges):
            return
        # Every question costs the same, so the cost would only shift all types alike.
        gain = self._value(candidate.score) + candidate.score.cost - baseline
        new = content_words(candidate.exchanges[0].reply) - seen - content_words(candidate.question)
        kinds = [self._curiosity[name] for name in {label.curiosity, label.group}]
        for kind in (*kinds, self._question_types[label.question_type]):
            kind.gain.add(task, gain)
            kind.richness.add(task, len(new))


def _count(task: str, types: dict[str, _Type], questions: Sequence[set[str]]) -> None:
    """Count a task's questions by type. Each question is the set of its type names."""
    counts = Counter(name for names in questions for name in names)
    for name, kind in types.items():
        kind.questions += counts[name]
        if name != UNKNOWN:
            kind.share.add(task, counts[name], len(questions) - counts[UNKNOWN])


def _share(ratio: Ratio) -> Estimate | None:
    return ratio.share() if ratio.count else None
