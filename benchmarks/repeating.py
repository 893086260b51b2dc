"""A stand-in for playing, which costs an actor next to nothing, so that the driver can be loaded.

An actor plays one episode. It then hands out those turns as every task's, one at a time.
"""

import asyncio
from dataclasses import replace

from odqs.core.cache import Cache
from odqs.core.records import Episode
from odqs.method.agents import Agents
from odqs.method.episode import play_episode
from odqs_pipelines.jobs.run.recorder import SAVE_SECONDS
from odqs_pipelines.jobs.run.schedule import Stint

_PLAYED: Cache[Episode] = Cache()


async def next_turn(stint: Stint, agents: Agents) -> Episode:
    whole = await _PLAYED.get(None, lambda: play_episode(stint.context, agents))
    await asyncio.sleep(SAVE_SECONDS)  # so that no turn overtakes the one before, unsaved
    task, count = stint.context.task, 1 + len(stint.begun.turns if stint.begun else ())
    episode = replace(whole, task_id=task.id, task_hash=task.hash, turns=whole.turns[:count])
    return episode if count >= len(whole.turns) else replace(episode, status="unfinished")
