"""`odqs run --dry-run`: check a recipe and its tasks, and show what a run would do."""

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from odqs.core.concurrency import run_interruptibly
from odqs.core.errors import OdqsError
from odqs.core.log import log
from odqs.core.records import Exchange, Message, ToolSchema
from odqs.core.tools import Toolbox
from odqs.judging.matchers import JudgeMatcher
from odqs.method.environment import Environment
from odqs.method.facts import with_facts
from odqs.method.hindsight import hindsight_prompts
from odqs.method.reader import question_of
from odqs.recipe import Recipe, Role
from odqs.recipe.access import access_here, address_of, check_cap, key_variable
from odqs.sandbox import SandboxFault
from odqs.tasks import Task
from odqs_pipelines.inputs import RecipeSource, find_recipe, read_inputs
from odqs_pipelines.jobs.export.selection import check_filter
from odqs_workers.placement import describe_gpus, gpus_here

_QUESTION, _REPLY = "<the student's question>", "<the teacher's reply>"
_SCREENING_SECONDS = 10.0
_TASKS_SHOWN = 3


@dataclass(frozen=True)
class Plan:
    """What a run would do. `prompts` are the first task's.

    `skipped` has, by reason, the ids that a run would skip among the first `screened` tasks.
    `rows_skipped` counts the rows that gave no task, and `logged` the tasks with a logged reply.
    `complete` counts those that need no question.
    `gpus` says how many the recipe needs, and whether they are there.
    `first_tasks` has, by id, the parts of a few tasks as they were read.
    """

    tasks: int
    plays: int
    prompts: dict[str, list[Message]]
    roles: dict[str, str]
    screened: int
    skipped: dict[str, list[str]]
    rows_skipped: int
    first_tasks: dict[str, dict[str, str]]
    logged: int
    complete: int
    gpus: str


def plan(
    recipe: RecipeSource, *, overrides: Mapping[str, Any] | None = None, address: str | None = None
) -> Plan:
    """Check a recipe and its tasks. This loads no model, starts no Ray and writes nothing."""
    inputs = read_inputs(find_recipe(recipe, overrides))
    check_filter(inputs.recipe)
    check_cap(inputs.recipe)
    environment = inputs.environment
    screened, skipped = _screen(environment, inputs.tasks)
    logged = complete = 0
    for task in inputs.tasks:
        logged += bool(task.logged_reply)
        complete += task.facts is not None and not task.needs_asking
    return Plan(
        tasks=len(inputs.tasks),
        plays=inputs.recipe.tasks.plays,
        prompts=prompts_for(environment, next(iter(inputs.tasks))),
        roles={name: _described(role) for name, role in inputs.recipe.roles.items()},
        screened=screened,
        skipped=skipped,
        rows_skipped=inputs.rows_skipped,
        first_tasks={t.id: _shown(environment, t) for t in islice(inputs.tasks, _TASKS_SHOWN)},
        logged=logged,
        complete=complete,
        gpus=_gpus(inputs.recipe, address or os.environ.get("RAY_ADDRESS")),
    )


def _gpus(recipe: Recipe, address: str | None) -> str:
    if not address:
        return describe_gpus(recipe.roles, [gpus_here()], "This machine")
    # Ray takes seconds to import, which a dry run on one machine should not pay.
    from odqs_workers.cluster import gpus_by_node

    return describe_gpus(recipe.roles, gpus_by_node(address), "The cluster")


def _shown(environment: Environment, task: Task) -> dict[str, str]:
    shown = {
        "question": task.fields.get("question", ""),
        "reference": (environment.reference(task) or task.fields.get("answer", "")).strip(),
        "notes": "" if task.facts else task.fields.get("notes", ""),
        "facts": "\n".join(fact.text for fact in task.facts or ()),
        "logged": task.logged_reply,
    }
    if schemas := environment.tool_schemas(task):
        shown["reference"] = task.fields.get("reference", shown["reference"])
        shown["tools"] = ", ".join(tool["function"]["name"] for tool in schemas)
        shown["missing"] = task.fields.get("missing", "")
    return shown


def _described(role: Role) -> str:
    text = f"{role.model}, engine {role.engine}"
    if role.adapter:
        text += f", adapter {role.adapter}"
    if role.engine == "openai":
        state = "set" if (access := access_here(role)) and access.key else "not set"
        text += f" at {address_of(role)}, "
        text += f"{variable} is {state}" if (variable := key_variable(role)) else "no key is sent"
        prices = role.prices and f"${role.prices.input:g} in and ${role.prices.output:g} out"
        unpriced = ", no prices, so its cost is not counted"
        text += f", {prices} for a million tokens" if prices else unpriced
    return text


def _screen(environment: Environment, tasks: Iterable[Task]) -> tuple[int, dict[str, list[str]]]:
    """How many of the first tasks there was time to check, and the ids to skip, by reason."""
    if not environment.screens:
        return 0, {}
    screened = 0
    skipped: dict[str, list[str]] = {}

    async def check_in_order() -> None:
        nonlocal screened
        with suppress(TimeoutError):
            async with asyncio.timeout(_SCREENING_SECONDS):
                for task in tasks:
                    if reason := await environment.defect(task):
                        skipped.setdefault(reason, []).append(task.id)
                    screened += 1

    with closing(environment):
        try:
            environment.check()
            run_interruptibly(check_in_order())
        except (OdqsError, SandboxFault) as error:  # The workers may be other machines.
            log.warning("The references could not be checked. %s", error)
        else:
            if not screened:
                log.warning("No reference was checked: the first took too long.")
    return screened, skipped


def prompts_for(environment: Environment, task: Task) -> dict[str, list[Message]]:
    """A task's prompts for asking, replying and attempting, with placeholders for model text."""
    recipe, facts = environment.recipe, environment.known_facts(task)
    prompts = {"ask": environment.ask_prompt(task, ())}
    if recipe.ask.hindsight and (written := hindsight_prompts(task, (), facts or ())):
        prompts["hindsight"] = written[0][0]
    if recipe.select.teacher_solves:
        prompts["solve"] = environment.solve_prompt(task)
    if facts is None and recipe.teacher:
        prompts["reply"] = environment.reply_prompt(task, (), _QUESTION)
        again = environment.reply_prompt(task, (), _QUESTION, again=True)
        if recipe.dialogue.leaks == "drop" and again != prompts["reply"]:
            prompts["after-a-leak reply"] = again
    elif recipe.reply.matcher == "teacher" and (
        asked := question_of(environment, task, (), _QUESTION)
    ):
        prompts["reply"] = JudgeMatcher.prompt(asked)
    if facts is None or not recipe.reply.matches:
        prompts["attempt"] = environment.attempt_prompt(task, (Exchange(_QUESTION, _REPLY),))
    else:
        told = with_facts(task, ["<the facts told so far>"])
        prompts["attempt"] = environment.attempt_prompt(told, ())
    for step in ("ask", "attempt"):
        schemas: Sequence[ToolSchema] = environment.tool_schemas(task)
        if recipe.dialogue.tools:
            schemas = Toolbox(partial(environment.tools, task)).schemas(may_ask=step == "ask")
        if schemas:
            listed = Message(role="tools", content="\n".join(map(_described_tool, schemas)))
            prompts[step] = [listed, *prompts[step]]
    return prompts


def _described_tool(tool: ToolSchema) -> str:
    function = tool["function"]
    arguments = ", ".join(function["parameters"].get("properties", ()))
    return f"{function['name']}({arguments}): {function['description']}"
