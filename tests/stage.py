"""Episodes and runs with no Ray and no model."""

import asyncio
from dataclasses import dataclass, field
from functools import partial

from benchmarks.judge import reading
from benchmarks.simulated import SimulatedEngine, simulated_recipe, write_tasks
from odqs.core.concurrency import run_interruptibly
from odqs.core.engine import Completion
from odqs.core.records import Usage
from odqs.core.words import topics_of
from odqs.environments import find_environment
from odqs.loading import load_recipe
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext
from odqs.method.episode import play_episode
from odqs.storage.folder import Folder
from odqs.storage.run import Status, write_recipe, write_status
from odqs.storage.shards import EPISODES
from odqs.tasks import Task
from odqs_pipelines import export
from odqs_pipelines.inputs import read_inputs
from odqs_workers.engines import Setup, engine_class
from odqs_workers.slots import map_in_slots
from odqs_workers.stints import Played

MINIMAL = {
    "tasks": {"kind": "math", "source": "tasks.jsonl"},
    "student": {"model": "student"},
    "teacher": {"model": "teacher"},
}
PEARS = Task(
    "pears", "0", {"question": "A basket has 3 layers of 6 pears. How many?", "answer": "18"}
)


def recipe_with(overrides=None):
    return load_recipe(MINIMAL, overrides or {})


def agents_of(recipe, student, teacher=None, **others):
    """`others` are the engines of `judge`, `peer` and `solver`."""
    engines = {"student": student, "teacher": teacher, **others}
    kind = find_environment(recipe.tasks)
    return Agents(recipe, kind, {role: engine for role, engine in engines.items() if engine})


@dataclass
class Scripted:
    """An engine whose samples are `say(request, i)`, and which keeps the requests that it got.

    If it `reads`, the simulated judge answers the reader's prompts, which are kept apart.
    """

    say: object
    odds: object = None
    requests: list = field(default_factory=list)
    choose: object = None
    reads: bool = True
    readings: list = field(default_factory=list)

    async def sample(self, request):
        if self.reads and (read := reading(request.messages, self.choose)):
            self.readings.append(request)
            return [Completion(read)], Usage(requests=1, samples=1)
        self.requests.append(request)
        said = [self.say(request, i) for i in range(request.n)]
        completions = [s if isinstance(s, Completion) else Completion(s) for s in said]
        return completions, Usage(requests=1, samples=request.n)

    async def answer_probability(self, request, answer):
        self.requests.append(request)
        return self.odds(request), Usage(requests=1)


def simulated_episodes(inputs):
    recipe = inputs.recipe
    engines = {name: SimulatedEngine(Setup(name, role, 1)) for name, role in recipe.roles.items()}
    return played(inputs, **engines)


def played(inputs, **engines):
    """Every episode of a recipe's inputs, on these engines by role."""
    recipe, agents = inputs.recipe, agents_of(inputs.recipe, **engines)

    async def play_all():
        plays = [
            EpisodeContext(t, recipe.seed, n)
            for n in range(recipe.tasks.plays)
            for t in inputs.tasks
        ]
        return [await play_episode(play, agents) for play in plays]

    return asyncio.run(play_all())


def simulated_run(folder, overrides=None, *, tasks=30, **world):
    """Write and export a finished run in `folder / "run"`, and return that path."""
    keys = simulated_recipe(write_tasks(folder / "tasks.jsonl", tasks), **world)
    inputs = read_inputs(load_recipe(keys, overrides or {}))
    return stored_run(folder / "run", inputs.recipe, simulated_episodes(inputs))


def stored_run(path, recipe, episodes):
    run = Folder(path)
    done = sum(episode.status == "done" for episode in episodes)
    counts = {"tasks": len(episodes), "done": done, "skipped": len(episodes) - done}
    write_status(run, Status(state="finished", seconds=1, **counts))
    write_recipe(run, recipe)
    EPISODES.write(run, episodes)
    export(path)
    return path


class LocalGroup:
    """An `ActorGroup` in this process. A subclass's `apply` does the work."""

    slots, used, refused, roles = 1, Usage(), {}, {}

    def map(self, function, items, record, *, on_start=lambda: None, **limits):
        on_start()
        apply = partial(self.apply, function)
        run_interruptibly(map_in_slots(apply, items, self.slots, record, **limits))


class SimulatedGroup(LocalGroup):
    """A recipe's own engines, in this process."""

    slots = 4

    def __init__(self, recipe):
        self.roles = recipe.roles
        engines = {n: engine_class(r.engine)(Setup(n, r, 1)) for n, r in self.roles.items()}
        self.agents = agents_of(recipe, **engines)

    async def apply(self, function, item, slot):
        result = await function(item, self.agents)
        episode = EPISODES.of_row(result.row) if isinstance(result, Played) else result
        if episode.status != "unfinished":
            self.used = sum(episode.usage.values(), self.used)
        return result


def matching(choose, say=lambda request, i: "Hm."):
    """A judge for whom `choose(question, topics)` gives a topic's index, or None."""
    return Scripted(say, choose=choose)


def by_words(question, facts):
    """A user's matcher: the one fact that shares the most words with the question."""
    shared = [len(topics_of(question) & topics_of(fact)) for fact in facts]
    most = max(shared, default=0)
    return shared.index(most) if most and shared.count(most) == 1 else None
