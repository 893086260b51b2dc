"""All who take part in an episode."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Self, TypeAlias, TypeVar

from odqs.core.engine import Engine
from odqs.core.records import Candidate, Dialogue
from odqs.method.context import PLAYING, Play
from odqs.method.environment import Environment
from odqs.method.judge import Judge
from odqs.method.scorer import Option, Scorer, Scoring
from odqs.method.student import Student
from odqs.method.teacher import Teacher
from odqs.recipe import Recipe

T = TypeVar("T")
# What is done with a task: `play_episode`, an audit's replay, or the labelling of its questions.
Script: TypeAlias = Callable[[Play, "Cast"], Awaitable[T]]


@dataclass(frozen=True)
class Cast:
    recipe: Recipe
    environment: Environment
    student: Student
    teacher: Teacher
    scorer: Scoring

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        kind: type[Environment],
        engines: Mapping[str, Engine],
        scorer: Scoring | None = None,
    ) -> Self:
        """`engines` are keyed by role. With no `scorer`, scoring is done in this process."""
        environment = kind(recipe)
        if "judge" in engines:
            environment.judge = Judge(engines["judge"], recipe.judging)
        return cls(
            recipe,
            environment,
            Student(recipe, environment, engines["student"], engines.get("peer")),
            Teacher(recipe, environment, engines.get("teacher")),
            scorer or Scorer(recipe, environment, engines["student"]),
        )

    async def perform(self, script: Script[T], play: Play) -> T:
        PLAYING.set(play)
        return await script(play, self)

    def option(self, dialogue: Dialogue, candidate: Candidate) -> Option:
        cost = 0.0 if candidate.answers else self.recipe.dialogue.question_cost
        return Option(candidate.branches(dialogue), cost)
