"""`odqs pilot`: play a random sample into the run's own folder, and forecast the whole."""

import heapq
from collections.abc import Mapping
from typing import Any

from odqs.core.errors import InputError, OdqsError
from odqs.core.forecast import Forecast
from odqs.core.seeds import stable_hash
from odqs.recipe import Recipe
from odqs.storage import FORMAT_VERSION
from odqs.storage.folder import Folder
from odqs.storage.lease import leased
from odqs.storage.run import read_status
from odqs_pipelines.inputs import Location, RecipeSource, find_recipe, read_inputs
from odqs_pipelines.interrupts import sigterm_interrupts
from odqs_pipelines.jobs.export import export
from odqs_pipelines.jobs.export.decisions import recipe_as_exported, with_rules
from odqs_pipelines.jobs.export.flatten import tables_of
from odqs_pipelines.jobs.export.rows import Rows
from odqs_pipelines.jobs.export.selection import Selection
from odqs_pipelines.jobs.run import play_all, playable
from odqs_pipelines.jobs.run.counts import Counter, stored_tallies
from odqs_pipelines.results.rules import Evidence, findings, obstacles
from odqs_pipelines.results.summary import Summary
from odqs_pipelines.results.tables import Row

PILOT_FILE = "pilot.json"
# Fewer tasks say too little about their own spread for an interval to hold.
_FEWEST = 10
_EXAMPLES = 3


class Pilot(Forecast, frozen=True):
    """pilot.json. `played` of the `sample` tasks came in, out of the run's `tasks` episodes.

    `go` says whether to go on. If not, each of `obstacles` has a cause and the key to change.
    `examples` are rows of `dpo`, with their replies.
    """

    format_version: int = FORMAT_VERSION
    complete: bool
    go: bool
    obstacles: list[str]
    tasks: int
    sample: int
    played: int
    examples: list[Row]
    warnings: list[str]


def pilot(
    recipe: RecipeSource,
    *,
    out: Location,
    tasks: int = 40,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    progress: bool = False,
) -> Pilot:
    """Play a sample of so many `tasks`. `generate` with the same `out` goes on from them."""
    inputs = read_inputs(find_recipe(recipe, overrides, out), [Folder(out)])
    if tasks < min(_FEWEST, len(inputs.tasks)):
        raise InputError(f"--tasks is {tasks}. A forecast takes {_FEWEST} or more.")
    # By a hash, so that a larger sample holds the smaller.
    ranked = ((stable_hash("pilot", inputs.recipe.seed, t.hash), t.id) for t in inputs.tasks)
    sample = {task_id for _, task_id in heapq.nsmallest(tasks, ranked)}

    folder = playable(out)
    with sigterm_interrupts(), leased(folder) as check_lease:
        play_all(folder, inputs, check_lease, address=address, progress=progress, only=sample)
        whole = export(out)
        played, status = recipe_as_exported(folder), read_status(folder)
        # A run that has reached `stop.pairs` plays no more.
        status.tasks = whole.done + whole.skipped if whole.complete else status.tasks
        sampled = (
            t for t in stored_tallies(folder, played.pairs) if not t.play and t.task_id in sample
        )
        counts = Counter(played, sampled)
        came = counts.ended
        if came < min(_FEWEST, len(sample)) and not (came and whole.complete):
            cause = next(iter(whole.why_failed), status.reason)
            raise OdqsError(f"{came} task(s) came in, which is too few for a forecast: {cause}")

        forecast = counts.forecast(status)
        found = obstacles(whole, played, counts.teacher_cut_off)
        missing = 0 if whole.complete else len(sample) - came
        result = Pilot(
            **dict(forecast),
            complete=not missing,
            go=not found,
            obstacles=found,
            tasks=status.tasks,
            sample=len(sample),
            played=came,
            examples=_examples(folder, played),
            warnings=[*_of_the_data(whole, played), *_warnings(played, forecast, missing)],
        )
        folder.write(PILOT_FILE, result.model_dump_json(indent=2).encode())
        return result


def _examples(folder: Folder, recipe: Recipe) -> list[Row]:
    rows = Rows(with_rules(recipe, {"pairs.replies": True}))
    with tables_of(Selection.of(folder, recipe)) as tables:
        return [rows.of_pair(episode, pair) for episode, pair in tables.sample(_EXAMPLES, "pilot")]


def _of_the_data(whole: Summary, recipe: Recipe) -> list[str]:
    """What the finished run would warn of, while a change is still cheap."""
    if not whole.pairs:
        return []
    finished = whole.model_copy(update={"complete": True})
    return list(map(str, findings(Evidence(finished, recipe))))


def _warnings(recipe: Recipe, forecast: Forecast, missing: int) -> list[str]:
    found = [
        f"{name}: no prices are known for {role.model}, so its cost is left out. Set {name}.prices."
        for name, role in recipe.roles.items()
        if role.engine == "openai" and not role.prices
    ]
    if missing:
        found.append(f"{missing} task(s) of the sample did not come in. See `odqs status`.")
    if recipe.stop.usd and forecast.usd.high > recipe.stop.usd:
        found.append(
            f"stop.usd is ${recipe.stop.usd:g}. To be sure of the last task, raise it to "
            f"${forecast.usd.high:,.2f}."
        )
    return found
