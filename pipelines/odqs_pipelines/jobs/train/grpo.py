"""The GRPO stage: the policy plays the tasks as an agent, and the recipe's roles reply.

The teacher and the judge are on their servers, or else are loaded beside the policy.
"""

import asyncio
import math
import shutil
import threading
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import trl
from trl.chat_template_utils import add_response_schema, supports_tool_calling

from odqs.core.engine import Completion, Engine, Request
from odqs.core.errors import BudgetSpent, ContextOverflow, InputError, OdqsError
from odqs.core.log import log
from odqs.core.records import Usage
from odqs.core.short_answer import ShortAnswer
from odqs.recipe import Recipe, Role
from odqs.recipe.access import check_cap
from odqs.rl import Rewards
from odqs.rl.columns import task_from
from odqs.rl.respondent import RequestFailed
from odqs.rl.rollouts import environment_factories
from odqs.storage.adapters import read_adapter
from odqs_pipelines.jobs.train.record import Online, Stage, go_on, respondents_of
from odqs_workers.budget import Budget, Meter
from odqs_workers.engines import HostedEngine, Setup, engine_class
from odqs_workers.engines.endpoint import Refused
from odqs_workers.engines.openai import OpenAIEngine
from odqs_workers.serving import EngineCall, ResponseCache

_AT_ONCE = 64
# The arguments that vLLM and transformers both take.
_SHARED = ("revision", "trust_remote_code")


def grpo_defaults(recipe: Recipe) -> dict[str, Any]:
    rules = recipe.dialogue
    return {
        "max_completion_length": 2048,
        "max_tool_calling_iterations": rules.steps + rules.turns + 1,
        "chat_template_kwargs": {"enable_thinking": recipe.ask.thinking},
        "disable_dropout": True,
        "logging_steps": 1,
        "num_generations_eval": 1,
        "metric_for_best_model": "reward",
        "greater_is_better": True,
    }


def check_calls_tools(tokenizer: Any, model: str) -> None:
    """Raise `InputError` unless TRL can write and read this model's tool calls."""
    try:
        if not supports_tool_calling(tokenizer):
            raise ValueError
        if not getattr(tokenizer, "response_template", None):
            add_response_schema(tokenizer)
    except ValueError:
        raise InputError(
            f"train.stages: grpo needs a model whose tool calls TRL can write and read, such as "
            f"Qwen3, and the chat template of {model} is not one. Save the model with one that is, "
            "and name that folder as train.model."
        ) from None


def train_grpo(
    recipe: Recipe, online: Online, config: Any, model: Any, tokenizer: Any, rows: Any
) -> Stage:
    needed = config.generation_batch_size // config.num_generations
    if (tasks := len(rows["train"])) < needed:
        raise InputError(
            f"train.batch_size: a step takes {needed} tasks, with {config.num_generations} "
            f"rollouts of each, and there are {tasks}. Lower it, or use more tasks."
        )
    with respondent_engines(recipe) as engines:
        rewards = Rewards(recipe, engines)
        rewards.environment.check()
        every = map(task_from, chain.from_iterable(split["task"] for split in rows.values()))
        trainer = trl.GRPOTrainer(
            model,
            reward_funcs=[getattr(rewards, name) for name in online.rewards],
            args=config,
            processing_class=tokenizer,
            train_dataset=rows["train"],
            eval_dataset=rows.get("validation"),
            environment_factory=environment_factories(rewards.respondent, every),
        )
        # With a `beta`, a checkpoint holds the reference too, and only that would be loaded.
        with trainer.accelerator.main_process_first():
            for reference in Path(config.output_dir).glob("checkpoint-*/ref"):
                shutil.rmtree(reference, ignore_errors=True)
        result = go_on("grpo", trainer)
    return Stage(
        rows=tasks,
        too_long=0,
        steps=result.global_step,
        loss=result.training_loss,
        rewards=_mean_rewards(trainer.state.log_history, online.rewards),
    )


def _mean_rewards(
    history: Sequence[Mapping[str, Any]], names: Sequence[str]
) -> dict[str, tuple[float, float]]:
    """Each reward's mean in the first tenth of the logged steps, and in the last."""
    means = {}
    for name in names:
        logged = (step.get(f"rewards/{name}/mean") for step in history)
        if values := [value for value in logged if value is not None and not math.isnan(value)]:
            tenth = max(1, len(values) // 10)
            means[name] = (fmean(values[:tenth]), fmean(values[-tenth:]))
    return means


class _Hosted:
    """An engine on one event loop, to which its connections belong, for callers on any other."""

    def __init__(self, engine: HostedEngine, role: Role, loop: asyncio.AbstractEventLoop) -> None:
        self._engine, self._loop = engine, loop
        self._room = asyncio.Semaphore(role.concurrency or _AT_ONCE)
        self._cache = ResponseCache(role) if role.cache else None

    async def sample(self, request: Request) -> tuple[list[Completion], Usage]:
        call = EngineCall("sample", request)
        work = self._cache.through(call, self._sample) if self._cache else self._sample(call)
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def answer_probability(
        self, request: Request, answer: ShortAnswer
    ) -> tuple[float, Usage]:
        raise NotImplementedError("only the student is asked for probabilities")

    async def _sample(self, call: EngineCall) -> tuple[list[Completion], Usage]:
        async with self._room:
            try:
                return await self._engine.sample(call.request)
            except BudgetSpent as error:
                raise BudgetSpent(
                    f"{error} The same command goes on, with as much again."
                ) from None
            except (Refused, ContextOverflow) as error:
                raise RequestFailed(str(error)) from error


def _engine(name: str, role: Role, recipe: Recipe, meter: Meter) -> HostedEngine:
    if role.engine in ("auto", "vllm", "transformers"):
        log.info("%s: loading %s beside the policy.", name, role.model)
    if role.engine in ("auto", "vllm"):  # vLLM would take the memory that training needs.
        shared = {key: value for key, value in role.engine_args.items() if key in _SHARED}
        role = role.model_copy(update={"engine": "transformers", "engine_args": shared})
    settings: dict[str, Any] = {
        "gpus": float(torch.cuda.is_available()),
        "wait_seconds": recipe.cluster.wait_seconds,
        "adapter": read_adapter(role.adapter) if role.adapter else None,
        "steps": recipe.steps_of(name),
        "meter": meter,
    }
    try:
        return engine_class(role.engine)(Setup(name, role, _AT_ONCE, **settings))
    except OdqsError:
        raise
    except (OSError, ValueError, torch.OutOfMemoryError) as error:
        raise InputError(
            f"{name}: cannot load {role.model}: {error}. To use a server, pass "
            f"--set {name}.base_url=URL."
        ) from None


@contextmanager
def respondent_engines(recipe: Recipe) -> Iterator[dict[str, Engine]]:
    """By role. Roles with the same settings share an engine."""
    check_cap(recipe.only(*(roles := respondents_of(recipe))))
    meter = Meter(Budget(recipe.stop.usd, 0) if recipe.stop.usd else None)
    loop, engines = asyncio.new_event_loop(), dict[str, Engine]()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def wait_for(work: Coroutine[Any, Any, object]) -> None:
        asyncio.run_coroutine_threadsafe(work, loop).result()

    with ExitStack() as stack:
        stack.callback(loop.call_soon_threadsafe, loop.stop)
        for name, role in roles.items():
            if twin := next((other for other in engines if roles[other] == role), None):
                engines[name] = engines[twin]
                continue
            if isinstance(engine := _engine(name, role, recipe, meter), OpenAIEngine):
                stack.callback(wait_for, engine.close())
            wait_for(engine.check())
            engines[name] = _Hosted(engine, role, loop)
        yield engines
