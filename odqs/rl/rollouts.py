"""The two forms of a rollout, in each of which a policy's questions get real replies.

In the multi-turn form, a policy asks, looks around and submits by tool calls. TRL's
`environment_factory` runs the loop. It offers the policy the public methods of an object, and gives
that object to the rewards, so no reward has to believe what the policy wrote.

In the one-message form, sampling pauses at each question, and goes on after the reply.
"""

import asyncio
import inspect
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, get_type_hints

from odqs.core.records import Dialogue
from odqs.core.tools import ASK, SUBMIT, BadCall, Tool, Toolbox, arguments_for, ask_human, submit
from odqs.environments.pir.trace import END_ASKING, questions_in, response
from odqs.rl.columns import task_from, toolset_of
from odqs.rl.respondent import Respondent, run_batch
from odqs.tasks import Task


class AgentEpisode:
    """One rollout's record. `asked` counts the questions that got no reply too."""

    def __init__(self, respondent: Respondent, task: Task) -> None:
        self._environment, self._respondent, self.task = respondent.environment, respondent, task
        self.toolbox = Toolbox(partial(self._environment.tools, task))
        self.dialogue: Dialogue = ()
        self.asked = self._steps = 0
        self.answer: str | None = None
        self.fault: Exception | None = None
        # TRL starts all the calls of one message at once.
        self._in_order = asyncio.Lock()

    async def call(self, name: str, arguments: Mapping[str, Any]) -> str:
        """A call's result. TRL would show the policy an exception, so the rewards raise it."""
        async with self._in_order:
            try:
                return await self._call(name, arguments)
            except BadCall as error:
                return error.result
            except Exception as fault:
                self.fault = fault
                return "Error: the task cannot go on."

    async def _call(self, name: str, arguments: Mapping[str, Any]) -> str:
        if self.answer is not None or self.fault:
            raise BadCall("the task is over. Call no more tools.")
        if name == ASK:
            return await self._reply(arguments_for(ask_human, arguments)["question"].strip())
        if name == SUBMIT:
            self.answer = arguments_for(submit, arguments)["answer"].strip()
            return "Submitted. The task is over."
        self._steps += 1
        if (most := self._environment.recipe.dialogue.steps) and self._steps > most:
            raise BadCall(f"no steps are left. Call {ASK} or {SUBMIT}.")
        return await self.toolbox.run(name, arguments)

    async def _reply(self, question: str) -> str:
        environment, dialogue = self._environment, self.dialogue
        self.asked += 1
        if self.asked > environment.recipe.dialogue.turns or (
            dialogue and environment.is_over(self.task, dialogue)
        ):
            raise BadCall(f"no questions are left. Call {SUBMIT}.")
        exchange = await self._respondent.exchange(self.task, dialogue, question)
        self.dialogue = (*dialogue, exchange)
        return exchange.reply


class ToolEnvironment:
    """What TRL takes for an environment. A subclass has a method for each tool."""

    def __init__(self, begin: Callable[[Task], AgentEpisode]) -> None:
        self._begin = begin
        self.episode: AgentEpisode | None = None

    def reset(self, task: str, task_id: str | None = None, **_: Any) -> None:
        self.episode = self._begin(task_from(task, task_id))


def environment_factories(
    respondent: Respondent, tasks: Iterable[Task]
) -> dict[str, Callable[[], ToolEnvironment]]:
    """One for each set of tools that the tasks have, by the name in their rows."""
    environment = respondent.environment
    factories: dict[str, Callable[[], ToolEnvironment]] = {}
    for task in tasks:
        if (name := toolset_of(environment, task)) not in factories:
            tools = (*environment.tools(task, {}), ask_human, submit)
            kind = type("Tools", (ToolEnvironment,), {t.__name__: _method(t) for t in tools})
            factories[name] = partial(kind, partial(AgentEpisode, respondent))
    return factories


def _method(tool: Tool) -> Tool:
    """A method with the tool's name, docstring and arguments, from which TRL makes its schema."""

    async def method(self: ToolEnvironment, /, **arguments: Any) -> str:
        assert self.episode, "TRL resets an environment before it uses it"
        return await self.episode.call(tool.__name__, arguments)

    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    signature = inspect.Signature([own, *inspect.signature(tool).parameters.values()])
    method.__name__, method.__doc__ = tool.__name__, tool.__doc__
    method.__annotations__ = {k: v for k, v in get_type_hints(tool).items() if k != "return"}
    method.__signature__ = signature  # type: ignore[attr-defined]
    return method


@dataclass(frozen=True)
class Policy:
    """The model in training. `sample` continues each context, and may run past a question."""

    sample: Callable[[list[list[int]], int], list[list[int]]]
    encode: Callable[[str], list[int]]
    decode: Callable[[list[int]], str]
    end_tokens: Collection[int]
    max_tokens: int


@dataclass
class _Rollout:
    """A completion so far. `mask` is 1 for the policy's own tokens, and 0 for those of a reply."""

    task: Task
    prompt: list[int]
    tokens: list[int] = field(default_factory=list)
    mask: list[int] = field(default_factory=list)
    dialogue: Dialogue = ()
    faulted: bool = False

    def add(self, tokens: list[int], *, own: bool) -> None:
        self.tokens += tokens
        self.mask += [int(own)] * len(tokens)


def roll_out(
    policy: Policy,
    respondent: Respondent,
    tasks: Sequence[Task],
    prompts: Sequence[list[int]],
    *,
    max_asks: int,
) -> dict[str, Any]:
    """One completion for each prompt, as TRL's `rollout_func` returns them."""
    rollouts = [_Rollout(task, prompt) for task, prompt in zip(tasks, prompts, strict=True)]
    going = rollouts
    while going := [r for r in going if not r.faulted and sum(r.mask) < policy.max_tokens]:
        rooms = [policy.max_tokens - sum(r.mask) for r in going]
        sampled = policy.sample([r.prompt + r.tokens for r in going], max(rooms))
        asking = []
        for rollout, tokens, room in zip(going, sampled, rooms, strict=True):
            rollout.add(kept := _to_first_stop(policy, tokens[:room]), own=True)
            if END_ASKING in (text := policy.decode(kept)) and len(rollout.dialogue) < max_asks:
                asking.append((rollout, text))
        _reply(policy, respondent, asking)
        going = [rollout for rollout, _ in asking]
    return {
        "prompt_ids": list(prompts),
        "completion_ids": [r.tokens for r in rollouts],
        "logprobs": None,
        "env_mask": [r.mask for r in rollouts],
        "exchanges": [
            None if r.faulted else [(e.question, e.reply, e.facts) for e in r.dialogue]
            for r in rollouts
        ],
    }


def _to_first_stop(policy: Policy, tokens: list[int]) -> list[int]:
    """The tokens up to the end of the message or of a question, so no made-up reply is kept."""
    end = next((i + 1 for i, token in enumerate(tokens) if token in policy.end_tokens), len(tokens))
    return tokens[
        : bisect_left(range(end), True, key=lambda n: END_ASKING in policy.decode(tokens[:n]))
    ]


def _reply(policy: Policy, respondent: Respondent, asking: Sequence[tuple[_Rollout, str]]) -> None:
    # A closing tag with no opening one asks an empty question.
    questions = [(questions_in(text) or [""])[0] for _, text in asking]
    exchanges = run_batch(
        (rollout.task, respondent.exchange(rollout.task, rollout.dialogue, question))
        for (rollout, _), question in zip(asking, questions, strict=True)
    )
    for (rollout, text), exchange in zip(asking, exchanges, strict=True):
        if exchange is None:
            rollout.faulted = True
            continue
        rollout.dialogue += (exchange,)
        # The question's last token is often "><", which has begun the next tag.
        begun = text.partition(END_ASKING)[2]
        rollout.add(policy.encode(response(exchange.reply).removeprefix(begun)), own=False)
