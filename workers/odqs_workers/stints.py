"""The work that `odqs run` sends to a rollout actor, and what comes back.

An actor encodes and tallies its own episodes, since a job has many actors and only one driver.
This module imports no job, so that actors start sooner.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from pydantic import TypeAdapter

from odqs.core.engine import Slot
from odqs.core.records import Episode, Usage
from odqs.core.seeds import stable_hash
from odqs.method.agents import Agents
from odqs.method.context import EpisodeContext
from odqs.method.episode import play_episode
from odqs.method.ranking import first_score
from odqs.recipe import PairRules
from odqs.scoring.pairs import Pairing
from odqs.storage.shards import EPISODES


class Tally(NamedTuple):
    """What a run counts of an episode, under the pair rules whose hash is `rules`."""

    rules: int
    task_id: str
    play: int
    task_hash: str
    family: str
    is_done: bool
    # Each pair's id, and whether it prefers answering. The widest margin comes first.
    pairs: dict[str, bool]
    # By step, the prompt's tokens, the cached ones among them, and the output's.
    tokens: dict[str, tuple[int, int, int]]
    usd: float
    replies: int
    cut_off_replies: int
    solutions: int
    cut_off_solutions: int


TALLY_JSON = TypeAdapter(Tally)


def hash_of_rules(rules: PairRules) -> int:
    """Exclusions and filters are left out, since they apply to a run and not within an episode."""
    return stable_hash(rules.model_dump_json(exclude={"exclude_tasks", "where"}))


def tally_of(episode: Episode, rules: PairRules) -> Tally:
    pairs = sorted(Pairing(rules).pairs(episode), key=lambda p: p.score_rejected - p.score_chosen)
    replies = [r for turn in episode.turns for c in turn.candidates for r in c.replies]
    usage, solving = episode.usage, episode.usage.get("solve", Usage())
    return Tally(
        rules=hash_of_rules(rules),
        task_id=episode.task_id,
        play=episode.play,
        task_hash=episode.task_hash,
        family=episode.family,
        is_done=episode.status == "done",
        pairs={pair.pair_id: pair.chosen.answers for pair in pairs},
        tokens={s: (u.prompt_tokens, u.cached_tokens, u.output_tokens) for s, u in usage.items()},
        usd=sum(used.usd for used in usage.values()),
        replies=len(replies),
        cut_off_replies=sum(reply.cut_off for reply in replies),
        solutions=solving.samples,
        cut_off_solutions=solving.cut_off,
    )


class Played(NamedTuple):
    """An episode as a shard's row. It has a tally once it has ended."""

    row: bytes
    tally: Tally | None

    @classmethod
    def of(cls, episode: Episode, rules: PairRules) -> Self:
        if episode.status == "unfinished":
            return cls(EPISODES.row(episode), None)
        tally = tally_of(episode, rules)
        return cls(EPISODES.row(episode, tally=TALLY_JSON.dump_json(tally).decode()), tally)


@dataclass(frozen=True)
class Stint:
    """An episode's turns for so many seconds. Then it comes back to the driver to be saved.

    `begun` is the row of the turns that are already played.
    """

    context: EpisodeContext
    begun: bytes | None
    seconds: float
    is_first: bool

    def in_slot(self, slot: Slot) -> Self:
        """Its requests then carry the slot, so that they stay on one replica."""
        return replace(self, context=replace(self.context, slot=slot))

    async def play(self, agents: Agents) -> Played:
        begun = EPISODES.of_row(self.begun) if self.begun else None
        if begun and begun.method == "exact" and self.is_first:
            # The job that began it may have had a server with probabilities, and this one none.
            probe = replace(self.context, usage={})
            begun = begun if (await first_score(probe, agents))[0] == "exact" else None
        episode = await play_episode(replace(self.context, usage={}), agents, begun, self.seconds)
        return Played.of(episode, agents.recipe.pairs)
