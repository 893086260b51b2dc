"""Which episodes the schedule starts, with a group that only spends money."""

import asyncio

import pytest

from odqs.core.errors import BudgetSpent
from odqs.core.records import Episode, Usage
from odqs.recipe import PairRules
from odqs.storage.folder import Folder
from odqs_pipelines.inputs import find_recipe, read_inputs
from odqs_pipelines.jobs.run.backlog import Backlog
from odqs_pipelines.jobs.run.recorder import Recorder
from odqs_pipelines.jobs.run.schedule import Schedule
from odqs_workers.stints import Played
from tests.jobs import recipe_file
from tests.stage import LocalGroup

STEPS = 20


class Spenders(LocalGroup):
    """An episode spends as it goes, up to `most` in all. Every `short`th ends after one step."""

    slots = 64

    def __init__(self, most, short):
        self.step, self.short = most / STEPS, short
        self.used, self.in_flight, self.most_in_flight = Usage(), 0, 0

    async def apply(self, _, stint, slot):
        steps = STEPS if slot.order % self.short else 1
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        for _ in range(steps):
            self.used += Usage(usd=self.step)
            await asyncio.sleep(0)
        self.in_flight -= 1
        usage = {"ask": Usage(usd=steps * self.step)}
        task = stint.context.task
        episode = Episode(task.id, task.hash, {}, 0, "done", "solved", usage=usage)
        return Played.of(episode, PairRules())


@pytest.mark.parametrize("short", [2, 5, 1000])
@pytest.mark.parametrize(("cap", "side_by_side"), [(3, 1), (20, 1), (200, 20), (600, 64)])
def test_short_episodes_that_finish_first_start_no_more_than_the_cap_can_finish(
    tmp_path, short, cap, side_by_side
):
    keys = {"stop.usd": cap, "student.prices": {"input": 1, "output": 1}}
    path, folder = recipe_file(tmp_path, keys, tasks=2 * cap + 5), Folder(tmp_path / "out")
    backlog, group = Backlog(folder, read_inputs(find_recipe(path))), Spenders(1, short)

    with pytest.raises(BudgetSpent, match=r"stop\.usd (has too little left|is reached)"):
        Schedule(backlog, Recorder(folder, backlog, lambda: None)).play(group)

    assert cap - 1 <= group.used.usd <= cap + 1
    assert group.most_in_flight >= side_by_side
