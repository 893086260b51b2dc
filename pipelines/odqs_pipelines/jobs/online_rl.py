"""A recipe's prompts, rewards and rollouts, for TRL's GRPOTrainer. No model is loaded."""

import copy
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import yaml

from odqs.core.errors import InputError
from odqs.environments.pir.trace import END_ASKING
from odqs.rl import Chat, Rewards
from odqs.rl.columns import agent_rows, prompt_row, sound_tasks, task_from
from odqs.rl.respondent import ChatEngine
from odqs.rl.rollouts import Policy, environment_factories, roll_out
from odqs.storage.folder import Folder
from odqs.storage.shards import CHAT, TEXT
from odqs.tasks import Task, split_of
from odqs_pipelines.inputs import Location, RecipeSource, find_recipe, read_inputs
from odqs_pipelines.jobs.export.schemas import OBJECTS, KeptColumns
from odqs_pipelines.jobs.export.writer import DatasetWriter

_CONFIG, _CARD = "prompts", "README.md"
_TITLE = "# Prompts for online RL"
_WARNING = (
    "**Not for publishing.** The `task` column holds what the policy must not see, and the rewards "
    "need: hidden facts, answers and tests."
)


def prompts(
    recipe: RecipeSource,
    *,
    out: Location,
    overrides: Mapping[str, Any] | None = None,
    tools: bool = False,
) -> dict[str, int]:
    """Write a folder that `datasets.load_dataset` reads, and return the rows in each split.

    With `tools`, or `dialogue.tools`, they are for the multi-turn form. Unsound tasks are left out.
    The rows hold every hidden fact and answer, so the folder is not for publishing.
    """
    inputs, folder = read_inputs(find_recipe(recipe, overrides)), Folder(out)
    folder.require_lasting()
    card = folder.read(_CARD)
    if folder.exists("recipe.yaml") or (card is not None and _TITLE.encode() not in card):
        raise InputError(f"{folder}: holds a run or another {_CARD}. Give prompts a new folder.")

    environment = inputs.environment
    row_of: Callable[[Task], dict[str, Any]] = partial(prompt_row, environment)
    if tools or inputs.recipe.dialogue.tools:
        row_of = agent_rows(environment)
    columns = columns_of(map(row_of, inputs.tasks))
    kept = KeptColumns(inputs.recipe.tasks.keep or (), (task.kept for task in inputs.tasks))
    for name in sorted(kept.types.keys() & columns.keys()):
        raise InputError(
            f'tasks.keep: prompts have a column named "{name}". Keep yours under another name.'
        )

    with DatasetWriter(folder, {_CONFIG: pa.schema(columns | kept.types)}) as writer:
        for task in sound_tasks(environment, inputs.tasks):
            split = split_of(task.family, inputs.recipe.splits)
            writer.add(_CONFIG, split, row_of(task) | kept.values(task.kept))
        if not (shards := writer.finish().get(_CONFIG)):
            raise InputError(
                f"{inputs.recipe.tasks.source}: no task is sound. Correct the references."
            )

    files = [{"split": split, "path": names} for split, names in sorted(shards.items())]
    header = yaml.safe_dump({"configs": [{"config_name": "default", "data_files": files}]})
    folder.write(_CARD, f"---\n{header}---\n\n{_TITLE}\n\n{_WARNING}\n".encode())
    writer.remove_stale()
    return dict(sorted(writer.rows[_CONFIG].items()))


def columns_of(rows: Iterable[Mapping[str, Any]]) -> dict[str, pa.DataType]:
    """The rows' types. Chats are lists of JSON if any holds a tool call, as in an export."""
    columns: dict[str, pa.DataType] = {}
    for row in rows:
        columns = columns or dict.fromkeys(row, TEXT) | {"prompt": CHAT}
        if any("tool_calls" in message for message in row["prompt"]):
            return columns | {"prompt": OBJECTS}
    return columns


class OnlineRL(Rewards):
    """Give rewards as `reward_funcs`, and `environment_factory` or else `rollout`.

    `judge` matches questions to blockers and rates their helpfulness. `user` replies, for kinds
    that have a teacher. The recipe's own models are not loaded.
    """

    def __init__(
        self,
        recipe: RecipeSource,
        *,
        judge: Chat | None = None,
        user: Chat | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        chats = {"judge": judge, "teacher": user}
        engines = {role: ChatEngine(chat) for role, chat in chats.items() if chat}
        self.recipe = find_recipe(recipe, overrides)
        super().__init__(self.recipe, engines)
        self.environment.check()
        self._tasks: dict[str, Task] = {}

    @cached_property
    def environment_factory(self) -> Mapping[str, Callable[[], Any]]:
        """The multi-turn form, for the rows of `odqs prompts --tools`."""
        tasks = read_inputs(self.recipe).tasks
        return environment_factories(self.respondent, tasks)

    def rollout(self, prompts: Sequence[Any], trainer: Any) -> dict[str, Any]:
        """The one-message form. Each question has a real reply, which is masked from the loss."""
        if trainer.use_vllm:
            raise InputError("This rollout samples with transformers. Set use_vllm=False.")
        if not all(_key(prompt) in self._tasks for prompt in prompts):
            self._tasks = _tasks_by_prompt(trainer)
        if not all(_key(prompt) in self._tasks for prompt in prompts):
            raise InputError("A prompt is in neither train_dataset nor eval_dataset. Add it there.")
        tokenizer = trainer.processing_class
        policy = Policy(
            sample=partial(_sample, trainer),
            encode=partial(tokenizer.encode, add_special_tokens=False),
            decode=partial(tokenizer.decode, skip_special_tokens=True),
            end_tokens=trainer.eos_token_ids,
            max_tokens=trainer.max_completion_length,
        )
        return roll_out(
            policy,
            self.respondent,
            [self._tasks[_key(prompt)] for prompt in prompts],
            [_tokens(prompt, trainer) for prompt in prompts],
            max_asks=self.environment.recipe.dialogue.turns,
        )


def _tasks_by_prompt(trainer: Any) -> dict[str, Task]:
    """Index the trainer's tasks by prompt, since TRL gives a rollout only the prompts."""
    held_out = trainer.eval_dataset
    others = held_out.values() if isinstance(held_out, Mapping) else [held_out]
    tasks: dict[str, Task] = {}
    for dataset in (trainer.train_dataset, *others):
        for row in dataset or ():
            if "task" not in row:
                raise InputError('No "task" column. Train on what `odqs prompts` writes.')
            task = task_from(row["task"], row.get("task_id"))
            if (first := tasks.setdefault(_key(row["prompt"]), task)).hash != task.hash:
                raise InputError(
                    f"Tasks {first.id} and {task.id} have the same prompt, so a rollout cannot "
                    "tell whose facts to reply with. Reword or remove one."
                )
    return tasks


def _key(prompt: Any) -> str:
    return json.dumps(prompt, sort_keys=True)


def _tokens(prompt: Any, trainer: Any) -> list[int]:
    tokenizer = trainer.processing_class
    if isinstance(prompt, str):
        return list(tokenizer.encode(prompt))
    text = tokenizer.apply_chat_template(
        prompt,
        chat_template=trainer.chat_template,
        add_generation_prompt=True,
        tokenize=False,
        **trainer.chat_template_kwargs,
    )
    return list(tokenizer.encode(text, add_special_tokens=False))


def _sample(trainer: Any, contexts: list[list[int]], max_tokens: int) -> list[list[int]]:
    import torch
    from trl.models import unwrap_model_for_generation

    tokenizer, device = trainer.processing_class, trainer.accelerator.device
    batch = tokenizer.pad({"input_ids": contexts}, padding_side="left", return_tensors="pt")
    start = batch["input_ids"].shape[1]

    def has_asked(tokens: Any, *_: Any, **__: Any) -> Any:
        # The tag has no more tokens than characters.
        tails = tokenizer.batch_decode(tokens[:, start:][:, -len(END_ASKING) :])
        return torch.tensor([END_ASKING in tail for tail in tails], device=device)

    config = copy.deepcopy(trainer.generation_config)
    config.max_new_tokens = max_tokens
    unwrapped = unwrap_model_for_generation(
        trainer.model_wrapped,
        trainer.accelerator,
        generation_kwargs=trainer.generation_kwargs,
        gradient_checkpointing_kwargs=trainer.args.gradient_checkpointing_kwargs,
    )
    with unwrapped as model, torch.no_grad():
        sampled = model.generate(
            **batch.to(device), generation_config=config, stopping_criteria=[has_asked]
        )
    return list(sampled[:, start:].tolist())
