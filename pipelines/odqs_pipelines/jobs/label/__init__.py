"""`odqs label`: a judge model types each question that got a reply."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from odqs.core.errors import BudgetSpent, InputError, OdqsError
from odqs.core.log import log
from odqs.curiosity.judging import Labelling, Question
from odqs.curiosity.labels import Labels, key_of, replied_to
from odqs.curiosity.pairing import check_types
from odqs.curiosity.store import Labeller, LabelRecipe, read_labeller, read_labels
from odqs.curiosity.taxonomy import Label
from odqs.recipe import PairRules
from odqs.recipe.resume import with_stored_engines
from odqs.storage.folder import Folder
from odqs.storage.lease import leased
from odqs.storage.shards import EPISODES
from odqs.tasks import Task
from odqs_pipelines.inputs import Location
from odqs_pipelines.interrupts import sigterm_interrupts
from odqs_pipelines.jobs.export import refresh
from odqs_pipelines.jobs.export.exclusion import Exclusion
from odqs_pipelines.jobs.export.record import recipe_as_exported
from odqs_pipelines.jobs.failures import FailureLog
from odqs_pipelines.jobs.label.recipe import labelling_recipe
from odqs_pipelines.jobs.label.recorder import LabelRecorder
from odqs_pipelines.results.summary import Summary
from odqs_workers.slots import Failed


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
        if left := sum(not labels.get(q.key) for q in _questions(folder, stored.pairs)):
            log.info("Labelling %d question(s) with %s", left, labeller.model)
            questions = _questions(folder, stored.pairs)
            _label_all(folder, labeller, labels, questions, check_lease, address)
        elif not labels:
            raise InputError(f"{folder} has no question that got a reply, so nothing to label.")
        return refresh(folder)


def _resumed(folder: Folder, recipe: LabelRecipe) -> Labeller:
    if (earlier := read_labeller(folder)) is None:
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
    exclusion = Exclusion(rules)
    for episode in EPISODES.read(folder):
        if not exclusion.covers(episode):
            public = {"question": episode.task.get("question", "")}
            task = Task(episode.task_id, episode.task_hash, public)
            yield from (Question(key_of(episode, c), task, c.question) for c in replied_to(episode))


def _label_all(
    folder: Folder,
    labeller: Labeller,
    labels: Labels,
    questions: Iterator[Question],
    check_lease: Callable[[], None],
    address: str | None,
) -> None:
    # Ray takes seconds to import, which no other command should pay.
    from odqs_workers.group import actor_group

    def record(question: Question, outcome: Label | Failed) -> None:
        if isinstance(outcome, Failed):
            failures.failed(f"A question of task {question.task.id} got no label", outcome.error)
        else:
            recorder.add(question.key, outcome)
            failures.succeeded()

    recipe = labeller.recipe
    why = "every request to the judge failed."
    with actor_group(recipe, partial(Labelling, recipe), address, labeller.usd) as group:
        failures = FailureLog("questions", group.slots)
        labeller = labeller.model_copy(update={"recipe": recipe.model_copy(update=group.roles)})
        recorder = LabelRecorder(folder, labeller, labels, lambda: group.used.usd, check_lease)
        try:
            new = (question for question in questions if recorder.claim(question.key))
            group.map(lambda question, judge: judge.label(question), new, record)
        except BudgetSpent as error:
            why = str(error)
            log.warning("%s Saving the labels that are finished.", error)
        finally:
            recorder.save()
    if not labels:
        raise OdqsError(f"No question was labelled: {why}")
