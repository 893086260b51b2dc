"""`odqs review`: accept or reject pairs, on a page, by a model or from a file."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, StrictBool, ValidationError

from odqs.core.errors import InputError, OdqsError
from odqs.core.log import log
from odqs.core.messages import text_of
from odqs.curiosity import LabelRecipe
from odqs.judging.judge import FewShot, Judge
from odqs.judging.matchers import quoted
from odqs.recipe import Recipe
from odqs.recipe.parsing import read_text
from odqs.scoring.pairs import Pairing
from odqs.storage.folder import Folder
from odqs.storage.shards import EPISODES
from odqs.tasks import Task
from odqs_pipelines.inputs import Location
from odqs_pipelines.interrupts import sigterm_interrupts
from odqs_pipelines.jobs.export import report
from odqs_pipelines.jobs.export.decisions import (
    Review,
    add_reviews,
    read_reviews,
    recipe_as_exported,
    standing_reviews,
)
from odqs_pipelines.jobs.export.flatten import tables_of
from odqs_pipelines.jobs.export.rows import Rows, shown_reply
from odqs_pipelines.jobs.export.selection import Selection
from odqs_pipelines.jobs.label import labelling_recipe
from odqs_pipelines.jobs.recording import Actors
from odqs_pipelines.results.summary import REVIEWABLE, Summary
from odqs_pipelines.results.tables import Tables

_BETTER = FewShot(
    "Below are a conversation and two messages that the assistant could send next, each with the "
    "reply that it got, if any. Which message is better? If the assistant lacks something that it "
    "needs, a good message asks for just that. If nothing is lacking, a good message does the task "
    'correctly. Reply with one line, "Better: A" or "Better: B".',
    "Better:",
    (),
)


def review(
    run: Location,
    *,
    judge: str | None = None,
    pairs: int | None = None,
    import_file: Location | None = None,
    port: int = 0,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    progress: bool = False,
) -> Summary:
    """Serve the review page until the reviewer finishes. The result is the summary's `reviews`.

    With `judge`, that model reviews every pair, or a random sample of so many `pairs`. `overrides`
    then set its `judge.*` keys. With `import_file`, that file's decisions are stored.
    """
    if judge and import_file:
        raise InputError("Give --judge or --import, and not both.")
    if not judge and (overrides or pairs is not None):
        raise InputError("--set and --pairs are for a model's review. Name one with --judge.")
    if pairs is not None and pairs < 1:
        raise InputError(f"--pairs is {pairs}. Ask for 1 or more.")
    folder = Folder(run)
    recipe = recipe_as_exported(folder)
    if import_file:
        _import(folder, recipe, Path(import_file))
        return report(run)
    models = (
        labelling_recipe(recipe, {**(overrides or {}), "judge.model": judge}) if judge else None
    )
    with sigterm_interrupts(), tables_of(Selection.of(folder, recipe)) as tables:
        if not (reviewable := ReviewablePairs(tables, recipe)).ids:
            raise InputError(f"{folder} has no pairs to review.")
        try:
            if models:
                _judge_pairs(folder, reviewable, pairs, models, Actors(address, progress))
            else:
                # No other command needs a web server.
                from odqs_pipelines.jobs.review.page import ReviewPage

                ReviewPage(folder, reviewable).serve(port)
        finally:
            summary = report(run)
    return summary


class _ImportedLine(BaseModel):
    """Other keys are ignored, so that a file cannot claim that people decided."""

    pair_id: str
    accept: StrictBool


def _import(folder: Folder, recipe: Recipe, path: Path) -> None:
    """Store all of a file's decisions, or none. A pair that today's rules leave out counts too."""
    compare = Pairing(recipe.pairs).comparisons
    known = {pair.pair_id for episode in EPISODES.read(folder) for pair in compare(episode)}
    decisions = {}
    for number, text in enumerate(read_text(path).split("\n"), 1):
        if not text.strip():
            continue
        try:
            line = _ImportedLine.model_validate_json(text)
        except ValidationError:
            raise InputError(
                f"{path}, line {number}: this is no decision, so nothing was imported. Write it "
                'as {"pair_id": "...", "accept": true}, or with false.'
            ) from None
        if line.pair_id not in known:
            raise InputError(
                f'{path}, line {number}: {folder} has no pair "{line.pair_id:.40}", so nothing '
                "was imported. Take the ids from the pair_id column of this run's dpo rows."
            )
        decisions[line.pair_id] = line.accept
    if not decisions:
        raise InputError(f"{path} holds no decisions.")
    add_reviews(folder, (Review(pair_id=p, accept=a, imported=True) for p, a in decisions.items()))
    standing = standing_reviews(folder)
    if overruled := [p for p, accept in decisions.items() if standing[p].accept != accept]:
        told = "People decided otherwise on the review page, which stands for these pairs: %s"
        log.warning(told, ", ".join(overruled))


class Side(NamedTuple):
    name: str
    text: str
    is_call: bool
    reply: str
    score: float


class ShownPair(NamedTuple):
    """A pair as it is exported, with nothing cut. `messages` are each a role and a text."""

    pair_id: str
    task: Task
    tools: list[str]
    messages: list[tuple[str, str]]
    sides: list[Side]
    confidence: float


class ReviewablePairs:
    """The pairs that an export writes, or would write if no review kept them out.

    `ids` are sorted. They are hashes, so any first few of them are a random sample.
    """

    def __init__(self, tables: Tables, recipe: Recipe) -> None:
        self._tables, self._rows = tables, Rows(recipe)
        self.ids = self._ids("order by pair_id")

    def least_sure(self, count: int) -> list[str]:
        return self._ids("order by confidence, pair_id desc")[:count]

    def shown(self, ids: Sequence[str]) -> Iterator[ShownPair]:
        """These pairs, in the order in which they are stored."""
        wanted = set(ids)
        sql = f"from {REVIEWABLE} where pair_id in (select unnest(?::text[]))"
        for episode, pairs in self._tables.episodes(sql, list(ids)):
            for pair in (pair for pair in pairs if pair.pair_id in wanted):
                wanted.remove(pair.pair_id)
                row, sides = self._rows.of_pair(episode, pair), []
                for name, side in (("chosen", pair.chosen), ("rejected", pair.rejected)):
                    reply = told.text if (told := shown_reply(side)) else ""
                    text, score = text_of(row[name][0]), row[f"score_{name}"]
                    sides.append(Side(name, text, bool(side.calls), reply, score))
                messages = [(message["role"], text_of(message)) for message in row["prompt"]]
                tools = [json.dumps(tool, ensure_ascii=False) for tool in row.get("tools", ())]
                task = episode.as_task()
                yield ShownPair(pair.pair_id, task, tools, messages, sides, pair.confidence)

    def _ids(self, order: str) -> list[str]:
        return self._tables.value(f"select list(pair_id {order}) from {REVIEWABLE}") or []


async def _accepts(pair: ShownPair, judge: Judge) -> bool | None:
    """Whether the judge prefers the chosen side in both orders. A split verdict is None.

    The judge is told neither the sides' names nor their scores.
    """
    opening = [f"Tool offered: {tool}" for tool in pair.tools]
    opening += [f"{role.title()}: {quoted(text)}" for role, text in pair.messages]
    winners = set()
    for order in (pair.sides, pair.sides[::-1]):
        sides, lines = dict(zip("AB", order, strict=True)), [*opening]
        for letter, side in sides.items():
            lines.append(f"\nMessage {letter}: {quoted(side.text)}")
            lines += [f"Its reply: {quoted(side.reply)}"] if side.reply else []
        if not (weights := await judge.weigh(_BETTER, "\n".join(lines), [*sides])):
            return None
        winners.add(sides["A" if weights["A"] >= weights["B"] else "B"].name)
    return "chosen" in winners if len(winners) == 1 else None


def _judge_pairs(
    folder: Folder, pairs: ReviewablePairs, most: int | None, models: LabelRecipe, actors: Actors
) -> None:
    """Have the judge review those pairs of a sample that neither it nor a user has decided."""
    model, undecided = models.judge.model, list[str]()
    decided = {review.pair_id for review in read_reviews(folder) if review.model in (None, model)}
    if not (ids := [pair_id for pair_id in pairs.ids[:most] if pair_id not in decided]):
        return

    def save(results: list[tuple[ShownPair, bool | None]]) -> None:
        undecided.extend(pair.pair_id for pair, accept in results if accept is None)
        verdicts = ((pair.pair_id, accept) for pair, accept in results if accept is not None)
        add_reviews(folder, (Review(pair_id=p, accept=a, model=model) for p, a in verdicts))

    left = actors.work_through(
        models, _accepts, pairs.shown(ids), save, count=len(ids), noun="review", made="reviewed"
    )
    if undecided:
        log.warning("%d pair(s) got no clear verdict, and stay unreviewed.", len(undecided))
    if left:
        raise OdqsError(f"{left:,} pair(s) were not reviewed. Run the same command again.")
