"""`odqs run --dry-run`: check a recipe and its tasks, and show what a run would do."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from odqs.core.records import Exchange, Message, Usage
from odqs.method.bounds import most_usage, price
from odqs.method.environment import Environment
from odqs.method.facts import with_facts
from odqs.method.match_prompt import match_prompt
from odqs.recipe import Role
from odqs.tasks import Task
from odqs_pipelines.inputs import RecipeSource, find_recipe, read_inputs
from odqs_pipelines.jobs.screening import screen


@dataclass(frozen=True)
class Plan:
    """What a run would do. `prompts` are the first task's, and `most` bounds each role's use.

    `skipped` has, by reason, the ids that a run would skip among the first `screened` tasks.
    """

    tasks: int
    plays: int
    prompts: dict[str, list[Message]]
    most: dict[str, Usage]
    most_usd: float
    roles: dict[str, str]
    screened: int = 0
    skipped: dict[str, list[str]] = field(default_factory=dict)


def plan(recipe: RecipeSource, *, overrides: Mapping[str, Any] | None = None) -> Plan:
    """Check a recipe and its tasks. This loads no model, starts no Ray and writes nothing."""
    inputs = read_inputs(find_recipe(recipe, overrides))
    environment, plays = inputs.environment, inputs.recipe.tasks.plays
    most = dict.fromkeys(inputs.recipe.roles, Usage())
    for task in inputs.tasks:
        for role, usage in most_usage(inputs.recipe, environment, task).items():
            most[role] = sum([usage] * plays, most[role])

    first = next(iter(inputs.tasks))
    prompts = _prompts(environment, first)
    roles = {name: _described(role) for name, role in inputs.recipe.roles.items()}
    screened, skipped = screen(environment, inputs.tasks)
    usd = price(inputs.recipe, most)
    return Plan(len(inputs.tasks), plays, prompts, most, usd, roles, screened, skipped)


def _prompts(environment: Environment, task: Task) -> dict[str, list[Message]]:
    recipe, facts = environment.recipe, environment.known_facts(task)
    exchange = Exchange("<the student's question>", "<the teacher's reply>")
    prompts = {"ask": environment.ask_prompt(task, ())}
    if facts is None and recipe.teacher:
        prompts["reply"] = environment.reply_prompt(task, (), exchange.question)
    elif facts and not recipe.reply.function:
        prompts["reply"] = match_prompt(task.fields["question"], facts, exchange.question)
    if facts is None or not recipe.reply.matches:
        return prompts | {"attempt": environment.attempt_prompt(task, (exchange,))}
    told = with_facts(task, ["<the facts told so far>"])
    return prompts | {"attempt": environment.attempt_prompt(told, ())}


def _described(role: Role) -> str:
    text = f"{role.model}, engine {role.engine}" + f", adapter {role.adapter}" * bool(role.adapter)
    if role.engine == "openai":
        state = "set" if os.environ.get(role.api_key_env) else "not set"
        text += f", {role.api_key_env} is {state}"
    return text
