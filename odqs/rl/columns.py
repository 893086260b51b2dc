"""The rows of GRPO's prompts: which tasks get one, and a task as their columns and back."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from odqs.core.concurrency import run_interruptibly, together
from odqs.core.errors import OdqsError
from odqs.core.log import log
from odqs.core.records import Message
from odqs.core.tools import ASK, SUBMIT
from odqs.environments.pir.trace import END_ASKING, instruction
from odqs.environments.text import NO_MORE_QUESTIONS
from odqs.method.acting import wording_with_tools
from odqs.method.environment import Environment, Prompts
from odqs.storage.migrations import migrate_prompt_task
from odqs.tasks import Task

# The key in the `task` column for all that is no field.
_REST = "_task"

_AT_ONCE = 256


def sound_tasks(environment: Environment, tasks: Iterable[Task]) -> Iterator[Task]:
    """Leave out the tasks that a run would skip as unsound, where no model is needed to tell."""
    can_check = "judge" not in environment.roles()
    try:
        environment.check()
    except OdqsError as error:  # The trainer may be on another machine.
        log.warning("The references could not be checked, so no task is left out. %s", error)
        can_check = False
    if not can_check:
        yield from tasks
        return
    rest, reasons = iter(tasks), Counter[str]()
    while batch := list(islice(rest, _AT_ONCE)):
        defects = run_interruptibly(together(map(environment.defect, batch)))
        reasons.update(filter(None, defects))
        yield from (task for task, defect in zip(batch, defects, strict=True) if not defect)
    if reasons:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
        log.warning("%d unsound task(s) are left out (%s).", reasons.total(), counts)


def prompt_row(environment: Environment, task: Task) -> dict[str, Any]:
    """A task's row. Its `task` holds every hidden field, and only `prompt` reaches the policy."""
    # A kind that asks in these tags keeps its own wording, which its SFT traces have too.
    if END_ASKING in environment.ask_stop:
        return _row(task, _opening(environment, task))
    *earlier, last = environment.attempt_prompt(task, ())
    request = last["content"].removesuffix(NO_MORE_QUESTIONS)
    tags = instruction("give your answer", environment.recipe.dialogue.turns)
    return _row(task, [*earlier, Message(role=last["role"], content=f"{request}\n\n{tags}")])


def agent_rows(environment: Environment) -> Callable[[Task], dict[str, Any]]:
    """Makes the rows of the multi-turn form, whose `environment` names the task's tools."""
    recipe = environment.recipe
    if not recipe.dialogue.tools:
        ask = recipe.ask.model_copy(update={"instruction": _with_tools(environment)})
        environment = type(environment)(recipe.model_copy(update={"ask": ask}))

    def row(task: Task) -> dict[str, Any]:
        tools = {"environment": toolset_of(environment, task)}
        return _row(task, _opening(environment, task)) | tools

    return row


def toolset_of(environment: Environment, task: Task) -> str:
    return " ".join(sorted([ASK, SUBMIT, *(tool.__name__ for tool in environment.tools(task, {}))]))


def task_from(column: str, task_id: str | None = None) -> Task:
    fields = json.loads(column)
    if (rest := fields.pop(_REST, None)) is None:
        return migrate_prompt_task(fields, task_id)
    return Task.from_dict(rest | {"id": task_id or rest["hash"], "fields": fields})


def _row(task: Task, prompt: list[Message]) -> dict[str, Any]:
    rest = {key: getattr(task, key) for key in ("hash", "facts", "complete", "system", "family")}
    fields = json.dumps({**task.fields, _REST: rest}, ensure_ascii=False, default=vars)
    return {"prompt": prompt, "task_id": task.id, "task": fields}


def _opening(environment: Environment, task: Task) -> list[Message]:
    prompt = environment.ask_prompt(task, ())
    return prompt[:-1] if prompt[-1]["role"] == "assistant" else prompt


def _with_tools(environment: Environment) -> str:
    """An instruction for a recipe that was worded for text. A game's has the form of a move."""
    recipe = environment.recipe
    if recipe.reply.matches and not environment.ask_stop:
        return wording_with_tools(environment)["ask.instruction"]
    # The wording of a kind that asks in tags would have the policy write those.
    ask = Prompts.ask if environment.ask_stop else environment.prompts.ask
    return (
        f"Work by calling tools, one call at a time. Call {ASK} up to {recipe.dialogue.turns} "
        f"times, and then {SUBMIT}.\n"
        f"For {ASK}: {ask}\nFor {SUBMIT}: {recipe.attempt.instruction}"
    )
