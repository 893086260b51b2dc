"""Facts: what the user knows and the request leaves out.

A question gets the facts that it asks for, and the facts told so far are the dialogue's state.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from odqs.core.records import Dialogue, Exchange, Reply
from odqs.scoring.states import ANOTHER_TURN, WASTED_ASK, State
from odqs.tasks import Fact, Task, facts_in

# The least share of the gap that a needed fact is credited with, however many are missing.
_SOME_FACTS = 0.6
# The cost of waste is capped, so that a question which gets a needed fact still beats a guess.
_MOST_WASTED = 3


def noted_facts(task: Task) -> tuple[Fact, ...]:
    """The task's notes as facts. All are needed, unless the task is complete."""
    texts = facts_in(task.fields.get("notes", ""))
    return tuple(Fact(text, needed=not task.complete) for text in texts)


def state_of(dialogue: Dialogue) -> State:
    return frozenset(fact for exchange in dialogue for fact in exchange.facts)


def needed(facts: Sequence[Fact]) -> State:
    return frozenset(index for index, fact in enumerate(facts) if fact.needed)


def recall(facts: Sequence[Fact], dialogue: Dialogue) -> float:
    """The share of the needed facts that have been told."""
    wanted = needed(facts)
    return len(wanted & state_of(dialogue)) / len(wanted) if wanted else 1.0


def recall_worth(facts: Sequence[Fact], dialogue: Dialogue, exchange: Exchange | None) -> float:
    """What a candidate is worth under `recall`. `exchange` is None for answering at once.

    While a needed fact is untold, answering is a guess, and is worth nothing. So is a question that
    gets none. One that leaves some untold takes another turn, so it closes only a part of the gap.
    """
    before = recall(facts, dialogue)
    reached = before if exchange is None else recall(facts, (*dialogue, exchange))
    if reached in (before, 1):
        return float(reached == 1)
    share = (reached - before) / (1 - before)
    return before + (1 - before) * (_SOME_FACTS + (ANOTHER_TURN - _SOME_FACTS) * share)


def waste(facts: Sequence[Fact], dialogue: Dialogue, reply: Reply) -> float:
    """The cost of what a question asks beyond its first thing, and is known or not needed."""
    useful = needed(facts).intersection(reply.facts) - state_of(dialogue)
    wasted = len(reply.facts) + reply.others - max(1, len(useful))
    return WASTED_ASK * min(max(wasted, 0), _MOST_WASTED)


class AskCounts(NamedTuple):
    """What Ask-F1 is made of. A question about a fact that is known or not needed finds nothing."""

    found: int
    asked: int
    needed: int

    @classmethod
    def of(cls, needed: State, dialogue: Dialogue, asked: int) -> Self:
        return cls(len(needed & state_of(dialogue)), asked, len(needed))

    @property
    def ask_f1(self) -> float:
        """The F1 of asking. It is 1 if there is nothing to find and nothing was asked."""
        total = self.asked + self.needed
        return 2 * self.found / total if total else 1.0


def with_facts(task: Task, texts: Iterable[str]) -> Task:
    """The task as an attempt sees it: the request, and then these facts."""
    question = "\n\n".join(filter(None, (task.fields["question"], "\n".join(texts))))
    return replace(task, fields={**task.fields, "question": question})


def after(task: Task, dialogue: Dialogue) -> Task:
    """The task as a grader sees it after a dialogue."""
    return replace(task, told=tuple(sorted(state_of(dialogue))))
