"""`odqs label`: a judge model types each question that got a reply."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from odqs.core.concurrency import together
from odqs.core.errors import InputError, OdqsError
from odqs.core.log import log
from odqs.curiosity import (
    CURIOSITY,
    LABELS,
    QUESTION_TYPES,
    UNKNOWN,
    Labeller,
    LabelRecipe,
    StoredLabel,
    check_types,
    key_of,
    read_labels,
    replied_to,
)
from odqs.judging.judge import Judge, UnreadableVerdict
from odqs.loading import resolved_role
from odqs.recipe import PairRules, Recipe
from odqs.recipe.access import check_cap
from odqs.recipe.parsing import overridden, validated
from odqs.recipe.resume import with_stored_engines
from odqs.storage.folder import Folder
from odqs.storage.lease import leased
from odqs.storage.shards import EPISODES
from odqs.tasks import Task
from odqs_pipelines.inputs import Location
from odqs_pipelines.interrupts import sigterm_interrupts
from odqs_pipelines.jobs.export import report
from odqs_pipelines.jobs.export.decisions import recipe_as_exported
from odqs_pipelines.jobs.recording import Actors
from odqs_pipelines.results.summary import Summary
from odqs_pipelines.results.wording import abridged

_SETTABLE = ("judge", "judging", "cluster", "stop")
# What a role's keys say about its server. The others describe its model.
_OF_A_SERVER = {"engine", "base_url", "api_key_env", "requests_per_minute", "timeout_seconds"}
# A type shows well within this, and no task is then too long for the judge's context.
_MAX_CHARACTERS = 3_000


class Question(NamedTuple):
    """A question to label. `key` is what its label is stored under."""

    key: int
    task: Task
    text: str


def label(
    run: Location,
    *,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    restart: bool = False,
) -> Summary:
    """Label the questions that have no label yet, then export under the last export's rules.

    The figures are the summary's `quality.curiosity`. A spent budget and a few failures raise
    nothing: they leave its `unlabelled` above 0. `restart` replaces the labels that are there.
    """
    folder = Folder(run)
    stored = recipe_as_exported(folder)
    check_types(stored.pairs, labelled=True)
    recipe = labelling_recipe(stored, overrides or {})
    with sigterm_interrupts(), leased(folder) as check_lease:
        labeller = Labeller(recipe=recipe) if restart else _resumed(folder, recipe)
        labels = read_labels(folder, labeller)
        # Several plays of a task may have asked one question, which is labelled once.
        left = {q.key for q in _questions(folder, stored.pairs) if not labels.get(q.key)}
        if not (left or labels):
            raise InputError(f"{folder} has no question that got a reply, so nothing to label.")
        count, actors = len(labels), Actors(address, usd=labeller.usd)

        def unlabelled() -> Iterator[Question]:
            for question in _questions(folder, stored.pairs):
                if question.key in left:
                    left.remove(question.key)
                    yield question

        def save(results: list[tuple[Question, StoredLabel]]) -> None:
            """Until there is a label to store, another judge's labels stay."""
            nonlocal count
            if count := count + len(results):
                check_lease()
                as_run = labeller.recipe.model_copy(update=actors.roles)
                settings = labeller.model_copy(update={"recipe": as_run, "usd": actors.usd})
                LABELS.write(folder, settings, [typed for _, typed in results])
                if count == len(results):
                    LABELS.remove(folder, but=settings)
                log.info("%d question(s) have labels", count)

        if total := len(left):
            log.info("Labelling %d question(s) with %s", total, labeller.model)
            actors.work_through(
                labeller.recipe,
                _typed,
                unlabelled(),
                save,
                count=total,
                noun="question",
                made="labelled",
            )
        if not count:
            raise OdqsError("No question was labelled: every request failed, or stop.usd ran out.")
        return report(run)


def labelling_recipe(run: Recipe, overrides: Mapping[str, Any]) -> LabelRecipe:
    """The settings to label a run under: by default, with its own judge or teacher."""
    given = overridden({}, overrides)
    for section, keys in given.items():
        if section not in _SETTABLE or not isinstance(keys, Mapping):
            raise InputError(
                f"{section}: this command takes only judge.*, judging.*, cluster.* and stop.usd, "
                "as in --set judge.model=NAME."
            )
    keys = {
        "seed": run.seed,
        "judge": _judge(run, given.get("judge", {})),
        # The run's own wording for its judge is about other questions.
        "judging": run.judging.model_dump(exclude={"system", "instruction"}),
        "cluster": run.cluster.model_dump(),
        "stop": {"usd": run.stop.usd},
    }
    recipe = validated(LabelRecipe, overridden(keys, overrides), "--set")
    here = (Path.cwd(),)
    recipe = recipe.model_copy(update={"judge": resolved_role(recipe.judge, here, here)})
    check_cap(recipe)
    return recipe


def _judge(run: Recipe, given: Mapping[str, Any]) -> dict[str, Any]:
    """The judge's default keys, from the run's judge or teacher. `given` override them."""
    if (role := run.judge or run.teacher) is None:
        if "model" not in given:
            raise InputError(
                "This run had no judge or teacher to label it. Name one: --set judge.model=NAME."
            )
        return {}
    same_model = given.get("model", role.model) == role.model
    keys = role.model_dump(include=None if same_model else _OF_A_SERVER)
    if given.get("base_url", role.base_url) == role.base_url:
        return keys
    # Another server must not get this one's key. The stored engine is what `auto` came to.
    return keys | {"engine": "auto", "api_key_env": None}


def _resumed(folder: Folder, recipe: LabelRecipe) -> Labeller:
    if (earlier := LABELS.settings(folder)) is None:
        return Labeller(recipe=recipe)
    recipe = with_stored_engines(recipe, earlier.recipe)
    if changes := earlier.changes(recipe):
        raise InputError(
            f"{folder} has another judge's labels: {changes[0]}. Give that judge's --set options "
            "to go on with it, or pass --restart to replace its labels."
        )
    return earlier.model_copy(update={"recipe": recipe})


def _questions(folder: Folder, rules: PairRules) -> Iterator[Question]:
    """The questions to label: none of an excluded task, and with only what the student saw."""
    excluded = frozenset(rules.exclude_tasks)
    for episode in EPISODES.read(folder):
        if episode.task_id not in excluded:
            public = {"question": episode.task.get("question", "")}
            task = Task(episode.task_id, episode.task_hash, public)
            yield from (Question(key_of(episode, c), task, c.question) for c in replied_to(episode))


async def _typed(question: Question, judge: Judge) -> StoredLabel:
    """The question's type in each taxonomy. The judge sees no reply or score."""

    async def among(types: Mapping[str, str]) -> str:
        listed = "\n".join(f"- {name}: {meaning}" for name, meaning in types.items())
        prompt = (
            "A student who is working on a task has asked a question. Do not answer it. "
            f"Say which one of these types fits it best.\n\n{listed}\n\n"
            f"<task>\n{abridged(question.task.fields['question'], _MAX_CHARACTERS)}\n</task>\n\n"
            f"<question>\n{abridged(question.text, _MAX_CHARACTERS)}\n</question>"
        )
        try:
            return await judge.choose(prompt, [*types])
        except UnreadableVerdict:
            return UNKNOWN

    return StoredLabel(question.key, *await together(map(among, (CURIOSITY, QUESTION_TYPES))))
