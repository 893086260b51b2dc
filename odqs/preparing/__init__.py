"""Make tasks with facts: mine one from a log, or draft one from a complete task and try it out."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import sqrt

import numpy as np

from odqs.core.concurrency import together
from odqs.core.errors import ContextOverflow, InputError
from odqs.core.messages import chat
from odqs.core.records import Exchange, Usage
from odqs.judging.matchers import Question
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext, Sampler
from odqs.method.facts import with_facts
from odqs.method.reader import conversation_of
from odqs.method.scorer import Scorer
from odqs.preparing.arguments import without_arguments
from odqs.preparing.mining import mine
from odqs.preparing.rewriter import Draft, Dropped, Rewriter, Source, read_draft, rewriter_of
from odqs.recipe import Step
from odqs.tasks import RowError, TaskReader

# How many details to move, in the proportions wanted.
_DETAILS = (1, 1, 1, 2, 2, 3)
_QUESTIONS, _QUESTION_TOKENS = 3, 48
_WHAT_IS_MISSING = "A detail is missing here. Write only one short question that asks for it."
# The highest area under the classifier's ROC curve that is accepted. 0.5 is chance.
MOST_AUC = 0.65
_FOLDS = 5
_FEWEST_A_SIDE = 10
_DROPPED_A_ROUND = 0.05


@dataclass(frozen=True)
class Prepared:
    """What came of a task. It is kept if there is no `reason` to drop it.

    `needed` are the draft's facts without which the task is not solved. `row` is the JSON of
    the new cells, if they do not follow from the draft. A mined task has an `outcome`, which says
    what the assistant did in the log, and its `original` is the logged reply.
    """

    task_id: str
    task_hash: str
    original: str
    reason: str = ""
    draft: Draft | None = None
    needed: tuple[str, ...] = ()
    usage: dict[str, Usage] = field(default_factory=dict)
    row: str = ""
    outcome: str = ""


async def prepare_task(source: Source, agents: Agents) -> Prepared:
    task, context = source.task, EpisodeContext(source.task, agents.recipe.seed)
    is_new_row = "log" in task.fields or agents.recipe.tasks.kind == "calls"
    try:
        if task.facts or task.fields.get("notes"):
            raise Dropped("has_notes")
        made = await (_as_a_new_row if is_new_row else _with_details_moved)(context, source, agents)
    except (Dropped, ContextOverflow) as error:
        reason = str(error) if isinstance(error, Dropped) else "context_full"
        made = Prepared(task.id, task.hash, "", reason)
    agents.charge_judge(context)
    return replace(made, usage=context.usage)


async def _as_a_new_row(context: EpisodeContext, source: Source, agents: Agents) -> Prepared:
    """Mine a log, or take arguments out of the request for a call."""
    task, judge, outcome = source.task, agents.judge, ""
    assert judge, "the teacher judges, if no other model does"
    try:
        if "log" in task.fields:
            outcome, cells = await mine(judge, task, agents.recipe.tasks.kind)
        else:
            cells = await without_arguments(judge, task, context.seed("details"))
        made = TaskReader(agents.environment).task_of(cells)
    except RowError:
        raise Dropped("bad_row") from None
    original = cells["logged_reply"] if outcome else task.fields["question"]
    facts = made.facts or ()
    draft = Draft(made.fields["question"], tuple(fact.text for fact in facts))
    needed = tuple(fact.text for fact in facts if fact.needed)
    row = json.dumps(cells, ensure_ascii=False)
    return Prepared(task.id, task.hash, original, "", draft, needed, row=row, outcome=outcome)


async def _with_details_moved(context: EpisodeContext, source: Source, agents: Agents) -> Prepared:
    task, rewriter = source.task, rewriter_of(agents.environment)
    if reason := await agents.environment.defect(task):
        raise Dropped(reason)
    details = _DETAILS[context.seed("details") % len(_DETAILS)]
    if agents.recipe.prepare.writer == "rule":
        draft = await rewriter.by_rule(source, details)
        if not (needed := draft.moved):
            raise Dropped("no_detail")
    else:
        draft = await _written(context, source, agents, rewriter, details)
        needed = await _needed(context, source, agents, rewriter, draft)
    # An extra fact that turned out to be needed was moved, and the complete form must hold it.
    moved = tuple(dict.fromkeys([*draft.moved, *needed]))
    draft = Draft(draft.request, moved, tuple(fact for fact in draft.extra if fact not in needed))
    return Prepared(task.id, task.hash, rewriter.request(source), draft=draft, needed=needed)


async def _written(
    context: EpisodeContext, source: Source, agents: Agents, rewriter: Rewriter, details: int
) -> Draft:
    """A draft of the teacher's that passes the rewriter's checks. A second try is warmer."""
    reply, request = agents.recipe.reply, rewriter.request(source)
    room = reply.max_tokens + len(request) // 3
    step = Step(temperature=0, thinking=reply.thinking, max_tokens=room)
    writer = Sampler(agents.engines["teacher"], "write", step)
    prompt = rewriter.prompt(source, details)

    async def draft(temperature: float) -> Draft:
        (said,) = await writer.sample(context, prompt, 1, (temperature,), temperature=temperature)
        return rewriter.checked(read_draft("" if said.cut_off else said.text), request)

    try:
        return await draft(0.0)
    except Dropped:
        return await draft(0.7)


async def _needed(
    context: EpisodeContext, source: Source, agents: Agents, rewriter: Rewriter, draft: Draft
) -> tuple[str, ...]:
    """The facts without which the teacher fails a task that it solves with all of them."""
    environment, facts = agents.environment, (*draft.moved, *draft.extra)
    cells = {**source.cells, **rewriter.cells(source, draft, draft.moved)}
    try:
        read = TaskReader(environment).task_of({k: v for k, v in cells.items() if v != ""})
    except (RowError, InputError):
        raise Dropped("unreadable") from None
    # The original's question tells a given number from a result, so grades go by that.
    vague = replace(source.task, fields=read.fields, facts=read.facts, system=read.system)
    leaks = (environment.leaks(vague, (), Exchange("", fact)) for fact in facts)
    if any(await together(leaks)):
        raise Dropped("leak")
    if not await _is_noticed(replace(context, task=vague), agents, draft):
        raise Dropped("not_noticed")
    scorer = Scorer(agents.recipe, environment, agents.engines["teacher"])
    n = agents.recipe.prepare.attempts

    async def solved(told: Sequence[str]) -> int:
        prompt = environment.attempt_prompt(with_facts(vague, told), ())
        return (await scorer.attempts(context, prompt, n, *told)).count(1)

    if 2 * await solved(facts) <= n:
        raise Dropped("not_solved")
    without = await together(solved([f for f in facts if f != fact]) for fact in facts)
    if all(without):
        raise Dropped("not_needed")
    return tuple(fact for fact, hits in zip(facts, without, strict=True) if not hits)


async def _is_noticed(context: EpisodeContext, agents: Agents, draft: Draft) -> bool:
    """Whether the teacher, shown only the request, asks for one of the details that it lacks.

    Without "She also buys 4 pens", a task is just another task, and nobody could know to ask.
    """
    *earlier, _ = agents.environment.ask_prompt(context.task, ())
    request = context.task.fields["question"]
    prompt = [*earlier, *chat(None, [request], _WHAT_IS_MISSING)]
    step = Step(temperature=0.8, max_tokens=_QUESTION_TOKENS)
    asking = Sampler(agents.engines["teacher"], "ask", step)
    facts, matcher = (*draft.moved, *draft.extra), agents.reader.matcher
    assert matcher, "the teacher matches, if nothing else does"
    said = conversation_of(agents.environment, context.task, ())
    for question in await asking.sample(context, prompt, _QUESTIONS, ()):
        if await agents.environment.question_flag(context.task, (), asked := question.text.strip()):
            continue
        match = await matcher.match(Question(asked, request, said, facts, facts))
        if match and any(fact < len(draft.moved) for fact in match.facts):
            return True
    return False


@dataclass(frozen=True)
class Separation:
    """`auc` is cross-validated on the tasks that are left, and None if they are too few.

    `dropped` indexes the vague tasks that the classifier was surest of.
    """

    auc: float | None = None
    dropped: frozenset[int] = frozenset()


def separation(requests: Sequence[str], is_vague: Sequence[bool]) -> Separation:
    """Drop the most obviously vague tasks, up to half, while a classifier clearly beats chance.

    If surface cues tell the vague tasks from the complete ones, a student learns to ask at the
    sight of a phrase, and not when something is missing.
    """
    # scikit-learn is slow to import, which no other command should pay.
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import cross_val_predict

    labels, kept = np.array(is_vague, dtype=bool), np.arange(len(requests))
    vague, complete = sum(is_vague), len(requests) - sum(is_vague)
    if min(vague, complete) < _FEWEST_A_SIDE:
        return Separation()
    bags = CountVectorizer(binary=True, ngram_range=(1, 2), token_pattern=r"\w+")
    features, classifier = bags.fit_transform(requests), LogisticRegression(solver="liblinear")
    while True:
        scores = cross_val_predict(
            classifier, features[kept], labels[kept], cv=_FOLDS, method="decision_function"
        )
        auc, left = float(roc_auc_score(labels[kept], scores)), len(kept) - complete
        by_chance = 0.5 + 2 * sqrt((len(kept) + 1) / (12 * left * complete))
        count = min(max(1, int(_DROPPED_A_ROUND * vague)), left - (vague + 1) // 2)
        if auc <= max(MOST_AUC, by_chance) or not count:
            break
        kept = np.delete(kept, np.argsort(-np.where(labels[kept], scores, -np.inf))[:count])
    return Separation(auc, frozenset(range(len(requests))) - set(kept.tolist()))
