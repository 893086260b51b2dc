"""A task as the columns of a GRPO prompt, and back."""

import json
from typing import Any

from odqs.core.records import Message
from odqs.environments.pir.trace import END_ASKING, instruction
from odqs.environments.text.environment import NO_MORE_QUESTIONS
from odqs.method.environment import Environment
from odqs.tasks import Task
from odqs.tasks.load import hash_fields


def prompt_row(environment: Environment, task: Task) -> dict[str, Any]:
    """A task's row. Its `task` holds every hidden field, and only `prompt` reaches the policy."""
    fields = json.dumps(dict(task.fields), ensure_ascii=False)
    return {"prompt": _prompt(environment, task), "task_id": task.id, "task": fields}


def task_from(column: str, task_id: str | None = None) -> Task:
    fields = json.loads(column)
    task_hash = hash_fields(fields)
    return Task(task_id or task_hash, task_hash, fields)


def _prompt(environment: Environment, task: Task) -> list[Message]:
    # A kind that asks in these tags keeps its own wording, which its SFT traces have too.
    if END_ASKING in environment.ask_stop:
        prompt = environment.ask_prompt(task, ())
        return prompt[:-1] if prompt[-1]["role"] == "assistant" else prompt
    *earlier, last = environment.attempt_prompt(task, ())
    request = last["content"].removesuffix(NO_MORE_QUESTIONS)
    tags = instruction("give your answer", environment.recipe.dialogue.turns)
    return [*earlier, Message(role=last["role"], content=f"{request}\n\n{tags}")]
