"""`odqs run`: play every task that the folder does not have yet, then export."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from typing import Any

from odqs.core.errors import BudgetSpent, InputError
from odqs.core.log import log
from odqs.storage.folder import Folder
from odqs.storage.lease import leased
from odqs.storage.run import check_usable, holds_turns, write_recipe
from odqs_pipelines.inputs import Inputs, Location, RecipeSource, find_recipe, read_inputs
from odqs_pipelines.interrupts import sigterm_interrupts
from odqs_pipelines.jobs.export import export, keep_decisions
from odqs_pipelines.jobs.export.decisions import is_merged
from odqs_pipelines.jobs.export.selection import check_filter
from odqs_pipelines.jobs.publish import check_publishing, publish_if_complete
from odqs_pipelines.jobs.run.backlog import Backlog
from odqs_pipelines.jobs.run.dependencies import check_dependencies, record_code
from odqs_pipelines.jobs.run.recorder import Recorder
from odqs_pipelines.jobs.run.schedule import Schedule
from odqs_pipelines.results.summary import Summary
from odqs_pipelines.terminal import progress_display


def generate(
    recipe: RecipeSource,
    *,
    out: Location,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    progress: bool = False,
) -> Summary:
    """Generate into `out`, or go on with the run that is there.

    `overrides` maps dotted recipe keys to values. Failed tasks and a spent budget raise nothing:
    the summary's `complete` is false.
    """
    inputs = read_inputs(find_recipe(recipe, overrides, out), [Folder(out)])
    folder = playable(out)
    check_publishing(inputs.recipe)
    with sigterm_interrupts(), leased(folder) as check_lease:
        play_all(folder, inputs, check_lease, address=address, progress=progress)
        summary = export(out)
        publish_if_complete(folder, summary)
        return summary


def playable(out: Location) -> Folder:
    check_usable(folder := Folder(out))
    if is_merged(folder):
        raise InputError(f"{folder} is a merge. Go on with the runs in it, and merge them again.")
    return folder


def play_all(
    folder: Folder,
    inputs: Inputs,
    check_lease: Callable[[], None],
    *,
    address: str | None,
    progress: bool,
    only: Collection[str] | None = None,
) -> None:
    """Play and store the episodes that the folder lacks, or `only` those of some tasks.

    The caller holds the lease.
    """
    check_filter(inputs.recipe)
    check_dependencies(folder, inputs)
    backlog = Backlog(folder, inputs, only)
    if holds_turns(folder):
        keep_decisions(folder)
    # The recorder closes first: a job that is told to stop has 3 s, and Ray is slow to leave.
    with ExitStack() as cluster, Recorder(folder, backlog, check_lease) as recorder:
        write_recipe(folder, backlog.recipe)
        record_code(folder, inputs.environment)
        schedule = Schedule(backlog, recorder)
        try:
            if schedule.has_work():
                # Ray takes seconds to import, which no other command should pay.
                from odqs_workers.group import actor_group, agents_of

                recipe, spent = backlog.recipe, recorder.usd
                if recipe.score.method == "exact" and (why := recipe.why_not_exact()):
                    log.warning("score.method is exact, but %s. Attempts are sampled instead.", why)
                group = cluster.enter_context(
                    actor_group(recipe, agents_of(recipe), address, spent)
                )
                write_recipe(folder, recipe.model_copy(update=group.roles))
                with progress_display(recorder.status, enabled=progress):
                    schedule.play(group)
        except BudgetSpent as error:
            recorder.reason = str(error)
            log.warning("%s Saving and exporting what is finished.", error)
