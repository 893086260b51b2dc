"""A recipe's rewards and rollouts, for TRL's GRPOTrainer."""

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from odqs.core.errors import InputError
from odqs.environments.pir.trace import END_ASKING
from odqs.rl import Chat, Rewards
from odqs.rl.columns import task_from
from odqs.rl.respondent import ChatEngine
from odqs.rl.rollouts import Policy, environment_factories, roll_out
from odqs.tasks import Task
from odqs_pipelines.inputs import RecipeSource, find_recipe, read_inputs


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
