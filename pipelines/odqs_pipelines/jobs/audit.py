"""`odqs audit`: replay a sample of pairs to measure luck, and have a judge read them again."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from odqs.core.concurrency import together
from odqs.core.errors import InputError, OdqsError
from odqs.core.log import log
from odqs.core.records import Candidate, Dialogue, Episode, Reply
from odqs.core.scores import Method, Score
from odqs.core.seeds import stable_hash
from odqs.core.statistics import Estimate, mean, share
from odqs.curiosity import LabelRecipe
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext
from odqs.method.ranking import rank, score_of
from odqs.recipe import Recipe
from odqs.recipe.keys import PASS_AT_K
from odqs.recipe.resume import changes_to_data
from odqs.scoring.pairs import Pair, Pairing
from odqs.storage.folder import Folder
from odqs.storage.lease import leased
from odqs.tasks import Task
from odqs_pipelines.inputs import Location, with_overrides
from odqs_pipelines.jobs.export import report
from odqs_pipelines.jobs.export.decisions import recipe_as_exported
from odqs_pipelines.jobs.export.flatten import tables_of
from odqs_pipelines.jobs.export.selection import Selection
from odqs_pipelines.jobs.label import labelling_recipe
from odqs_pipelines.jobs.recording import Actors
from odqs_pipelines.results.audit import AUDIT_FILE, Audit, read_audits
from odqs_pipelines.results.summary import Summary

# For a run at temperature 0, where a fresh reply would only repeat the stored one.
_WARM = 0.8
# The control's reply. The question stays, since asking alone may help the student think.
WITHHELD = "I cannot answer that."


def audit(
    run: Location,
    *,
    pairs: int = 200,
    replies: int = 8,
    judge: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    progress: bool = False,
) -> Summary:
    """Replay up to `pairs` pairs of the last export. The result is the summary's `audit`.

    Where the teacher writes freely, each side gets so many fresh `replies`.
    `overrides` may change where and how fast the models run, as on a resumed run.

    The model `judge` reads the same pairs again. With one, `judge.*` and `judging.*` are its keys.
    """
    for flag, value in [("pairs", pairs), ("replies", replies)]:
        if value < 1:
            raise InputError(f"--{flag} is {value}. Ask for 1 or more.")
    folder, overrides = Folder(run), overrides or {}
    of_judge = {
        key: value
        for key, value in overrides.items()
        if judge and key.partition(".")[0] in ("judge", "judging")
    }
    stored = recipe_as_exported(folder)
    recipe = with_overrides(stored, {k: v for k, v in overrides.items() if k not in of_judge})
    if changes := changes_to_data(stored, recipe):
        raise InputError(
            f"An audit replays the run as it was, and cannot change {changes[0]}. "
            "To have another model read the pairs, pass --judge."
        )
    if recipe.pairs != stored.pairs:
        raise InputError("An audit cannot change pairs.*. Run `odqs export` with them first.")
    models = labelling_recipe(recipe, of_judge | {"judge.model": judge}) if judge else None
    fresh = {"reply.samples": replies, "reply.temperature": recipe.reply.temperature or _WARM}
    fresh["score.samples"] = max(replies, recipe.score.samples)
    recipe = with_overrides(recipe, fresh, "recipe")

    seed = stable_hash("audit", recipe.seed)
    with leased(folder):
        with tables_of(Selection.of(folder, recipe)) as tables:
            total = tables.value("select count(*) from pairs")
            sample = [Trial.of(p, episode, seed) for episode, p in tables.sample(pairs, "audit")]
        if not sample:
            raise InputError(f"{folder} has no pairs to audit.")
        actors = Actors(address, progress)
        # The reading is the cheaper part, so a judge that cannot be reached wastes no replay.
        readings = _reread(actors, recipe, models, sample) if models else {}
        log.info("Replaying %d of %d pairs, one a task", len(sample), total)
        replayed: list[tuple[Trial, Replay | None]] = []
        actors.work_through(
            recipe,
            Trial.replay,
            sample,
            replayed.extend,
            count=len(sample),
            noun="pair",
            made="replayed",
        )
        found = _findings(recipe, total, len(sample), replayed, readings)
        faulty = (earlier for earlier in read_audits(folder) or () if earlier.fault)
        found = found.model_copy(update={"earlier": tuple(a for a in faulty if a != found)})
        folder.write(AUDIT_FILE, found.model_dump_json(indent=2).encode())
        return report(run)


@dataclass(frozen=True)
class Replay:
    chosen: Score
    rejected: Score
    withheld: Score
    baseline: Score

    @property
    def lead(self) -> float:
        """How far the chosen side is ahead, on what candidates are ranked by."""
        return self.chosen.rate - self.rejected.rate - (self.chosen.cost - self.rejected.cost)


@dataclass(frozen=True)
class Trial:
    """A pair to replay. `margin` and `expected_margin` are those that it was written with."""

    context: EpisodeContext
    dialogue: Dialogue
    chosen: Candidate
    rejected: Candidate
    margin: float
    expected_margin: float | None
    pair_id: str = ""

    @classmethod
    def of(cls, pair: Pair, episode: Episode, seed: int) -> Self:
        context = EpisodeContext(episode.as_task(), seed, work=episode.work_at(pair.turn))
        chosen, rejected = (replace(c, flags=(), score=None) for c in (pair.chosen, pair.rejected))
        margins = pair.score_chosen - pair.score_rejected, pair.expected_margin
        dialogue = episode.dialogue_at(pair.turn)
        return cls(context, dialogue, chosen, rejected, *margins, pair.pair_id)

    @property
    def task(self) -> Task:
        return self.context.task

    async def is_misread(self, agents: Agents) -> bool | None:
        """Whether the judge is sure that a side was misread. None if it leaves that open."""
        confirms = partial(agents.reader.confirms, self.task, self.dialogue)
        checks_leaks = agents.recipe.dialogue.leaks != "keep"
        agreements = await confirms(self.chosen, with_replies=checks_leaks)
        agreements += await confirms(self.rejected, with_replies=False)
        if False in agreements:
            return True
        return False if agreements and None not in agreements else None

    async def replay(self, agents: Agents) -> Replay | None:
        """None if a question gets no reply that may be scored, or no attempt that can be read."""
        context, sides = self.context, [self.chosen, self.rejected]
        # Facts stay as they were matched, so that a replay measures luck alone.
        if agents.environment.known_facts(self.task) is None:
            sides = await together(
                agents.teacher.reply(context, self.dialogue, replace(side, replies=()), i)
                for i, side in enumerate(sides)
            )
        if not all(side.is_live or side.is_logged_answer for side in sides):
            return None
        withheld = replace(self.chosen, replies=() if self.chosen.answers else (Reply(WITHHELD),))
        # Only Pass@k can be sampled.
        method: Method = "fixed" if agents.recipe.score.measure == PASS_AT_K else "exact"
        ranking, baseline = await asyncio.gather(
            rank(context, agents, method, self.dialogue, [*sides, withheld]),
            score_of(context, agents, method, self.dialogue),
        )
        chosen, rejected, control = (candidate.score for candidate in ranking.candidates)
        if not (chosen and rejected and control and baseline):
            return None
        return Replay(chosen, rejected, control, baseline)


def _reread(
    actors: Actors, recipe: Recipe, models: LabelRecipe, sample: Sequence[Trial]
) -> dict[str, bool]:
    """By pair id, whether the judge finds the pair misread. Unsure readings are left out."""
    model, count = models.judge.model, len(sample)
    own = recipe.judge or (None if recipe.reply.matcher == "embedding" else recipe.teacher)
    if own and own.model == model and not recipe.reply.function:
        log.warning("%s made the first reading too, so it will mostly repeat itself.", model)
    # The judge matches questions to facts, whatever did so in the run.
    matcher = {"matcher": "teacher"} if recipe.reply.matches else {}
    reply = recipe.reply.model_copy(update=matcher)
    judging = recipe.judging.model_copy(update=models.judging.model_dump(exclude_none=True))
    recipe = recipe.model_copy(update={"reply": reply, "judging": judging})
    results: list[tuple[Trial, bool | None]] = []
    read = partial(actors.work_through, recipe, Trial.is_misread, sample, results.extend)
    if read(models=models, count=count, noun="pair", made="read") == count:
        raise OdqsError(f"{model} read none of {count} pairs: every request failed.")
    readings = {trial.pair_id: reading for trial, reading in results if reading is not None}
    if unread := count - len(readings):
        log.warning("%d of %d pairs got no sure reading, and count neither way.", unread, count)
    return readings


def _findings(
    recipe: Recipe,
    total: int,
    tried: int,
    replayed: Sequence[tuple[Trial, Replay | None]],
    readings: Mapping[str, bool],
) -> Audit:
    scored = [(trial, replay) for trial, replay in replayed if replay]
    if not scored:
        raise OdqsError(
            f"None of {tried} pairs could be replayed: fresh replies leaked, or failed."
        )
    value = Pairing(recipe.pairs).value

    # Answering at once gets no reply, and a kind's own measure may score the question alone.
    asked = [r for t, r in scored if not (t.chosen.answers or recipe.score.is_the_kinds_own)]
    replays, expected = [r for _, r in scored], [trial.expected_margin for trial, _ in scored]
    known = [margin for margin in expected if margin is not None]

    def gap(upper: str, lower: str, among: Sequence[Replay]) -> Estimate:
        gaps = [value(getattr(r, upper)) - value(getattr(r, lower)) for r in among or replays]
        return mean(gaps, least=-1, most=1)

    held = sum(replay.lead > 0 for _, replay in scored)
    tied = sum(replay.lead == 0 for _, replay in scored)
    return Audit(
        pair_rules=recipe.pairs,
        of_pairs=total,
        pairs=len(scored),
        unscored=tried - len(scored),
        failed=tried - len(replayed),
        held=held,
        tied=tied,
        flipped=len(scored) - held - tied,
        holds=share(held + tied / 2, len(scored)),
        stored_margin=mean([trial.margin for trial, _ in scored], least=-1, most=1),
        expected_margin=mean(known, least=-1, most=1) if known == expected else None,
        replayed_margin=gap("chosen", "rejected", replays),
        asking=len(asked),
        replies=max(len(replay.chosen.by_reply) or 1 for replay in replays),
        gain=gap("chosen", "baseline", asked),
        teacher_gain=gap("chosen", "withheld", asked),
        reread=len(readings),
        misread=sum(readings.values()),
        misread_pairs=tuple(sorted(pair_id for pair_id in readings if readings[pair_id])),
    )
