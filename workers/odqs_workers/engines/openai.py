"""Any OpenAI-compatible server. What it takes and what it ignores is learnt from its answers."""

import asyncio
import json
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from odqs.core.concurrency import together
from odqs.core.engine import Completion, Request
from odqs.core.errors import ContextOverflow, NoProbabilities, OdqsError
from odqs.core.log import log
from odqs.core.records import Message, Usage
from odqs.core.seeds import stable_hash
from odqs.core.short_answer import ShortAnswer
from odqs.recipe import Step
from odqs_workers.engines import Setup
from odqs_workers.engines.chat_request import (
    CONTINUE,
    LEAST_TOKENS,
    NO_THINKING,
    SMALL_LIMIT,
    THINKING_KEYS,
    Body,
    body_of,
    is_to_think,
    suspect_in,
    token_limit,
)
from odqs_workers.engines.chat_response import ChatResponse
from odqs_workers.engines.endpoint import Endpoint, Refused
from odqs_workers.engines.sampled import TOP_TOKENS
from odqs_workers.engines.server_logprobs import ServerLogprobs

_TOO_LONG = re.compile(r"context.(length|window|size)|too long|maximum model length", re.IGNORECASE)
_NO_TOOLS = re.compile(
    r"\btools?\b[^.]{0,40}(requires|not supported)|(not support|unrecognized)[^.]{0,40}\btool",
    re.IGNORECASE,
)
_EMPTY_RETRIES = 3
# Room for an option, and for the spaces or markup that a model may put before it.
_OPTION_TOKENS = 4
# A server that has only ever sent one choice ignores `n`, once it has done so this often.
_LONE_CHOICES = 2
# Tokenizers spend a token or more on a word. A server that counts fewer has cut a long prompt.
_TOKENS_A_WORD, _LONG_PROMPT = 0.9, 1000
_SIGNATURES_KEPT = 10_000
# Google's stand-in for the signature of a call that a log, another model or an earlier job made.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_HELLO = Message(role="user", content="Say OK.")


class _ThoughtSignatures:
    """Gemini 3 signs each tool call that it makes, and refuses a chat whose calls are unsigned.

    A signature holds the model's reasoning, so it goes back only with a call of the same task.
    """

    def __init__(self) -> None:
        self.are_required = False
        self._known: dict[int, Body] = {}

    def keep(self, body: Body, answer: ChatResponse) -> None:
        for said in (choice.message for choice in answer.choices if choice.message):
            for made, call in zip(said.tool_calls, said.calls(sys.maxsize), strict=True):
                if "google" in made.extra_content:
                    self.are_required = True
                    self._known[self._key(body, call.name, call.parsed_arguments)] = (
                        made.extra_content
                    )
        while len(self._known) > _SIGNATURES_KEPT:
            del self._known[next(iter(self._known))]

    def added_to(self, body: Body) -> Body:
        def signed(made: Body) -> Body:
            name, arguments = made["function"]["name"], json.loads(made["function"]["arguments"])
            signature = self._known.get(self._key(body, name, arguments), _UNSIGNED)
            return made | {"extra_content": signature}

        if not self.are_required:
            return body
        messages = [
            m | {"tool_calls": list(map(signed, m["tool_calls"]))} if m.get("tool_calls") else m
            for m in body["messages"]
        ]
        return body | {"messages": messages}

    @staticmethod
    def _key(body: Body, name: str, arguments: Body) -> int:
        task = next((m["content"] for m in body["messages"] if m["role"] == "user"), "")
        return hash((task, name, json.dumps(arguments)))


class OpenAIEngine:
    """`refused_keys` has the settings that are left out, since the server will not take them."""

    def __init__(self, setup: Setup) -> None:
        self._role, self._steps = setup.role, setup.steps or (Step(temperature=0),)
        self._endpoint = Endpoint(setup)
        self.refused_keys: set[str] = set()
        self._place = f"{setup.name}: the server of {setup.role.model}"
        self._continues = self._takes_n = self._takes_tools = False
        self._lone_choices = 0
        self._signatures = _ThoughtSignatures()
        # None until the model is seen to think unasked. A recipe may have a switch of its own.
        self._no_thinking: Body | None = {} if THINKING_KEYS & {*setup.role.engine_args} else None
        self._probing = asyncio.Lock()
        self._logprobs = ServerLogprobs(self._post, self._place, setup.role.engine_args)

    async def check(self) -> None:
        """Greet the server at each step's settings, so that a refusal shows before the run."""
        for step in self._steps:
            hello = Request((_HELLO,), step.temperature, step.max_tokens, thinking=step.thinking)
            try:
                await self._answer(hello, patient=False)
            except ContextOverflow:
                raise OdqsError(
                    f"{self._place} has no room for a max_tokens of {hello.max_tokens}, whatever "
                    "the prompt. Lower that key, or give the server a longer context."
                ) from None
            except Refused as refusal:
                raise OdqsError(str(refusal)) from None

    async def close(self) -> None:
        await self._endpoint.close()

    async def answer_probability(
        self, request: Request, answer: ShortAnswer
    ) -> tuple[float, Usage]:
        return await self._logprobs.answer_probability(request, answer)

    async def logprob(self, request: Request, text: str) -> tuple[float, Usage]:
        return await self._logprobs.logprob(request, text)

    async def sample(self, request: Request) -> tuple[list[Completion], Usage]:
        if request.options:
            return await self._weigh_options(request)
        return await self._sample(request)

    async def _weigh_options(self, request: Request) -> tuple[list[Completion], Usage]:
        """Read the options' probabilities from `top_logprobs`, or else sample a text."""
        request, used = replace(request, thinking=False), Usage()
        if "logprobs" not in self.refused_keys:
            # At temperature 1, since servers differ in whether they apply another one first.
            limit = len(request.lead) + _OPTION_TOKENS
            answer, used = await self._answer(
                replace(request, n=1, temperature=1, max_tokens=limit)
            )
            choice = answer.choices[0]
            if said := choice.option(request):
                return [said] * request.n, replace(used, samples=request.n)
            if answer.written and not (choice.logprobs and choice.logprobs.content):
                self.refused_keys.add("logprobs")
        sampled, again = await self._sample(replace(request, options=()))
        return sampled, used + again

    async def _sample(self, request: Request) -> tuple[list[Completion], Usage]:
        completions: list[Completion] = []
        usage, empty_rounds = Usage(), 0
        if request.continues:
            await self._ensure_continuing()
        while missing := request.n - len(completions):
            # Without `n`, one request goes ahead, so that the others find its prompt cached.
            sizes = [1] * missing if "n" in self.refused_keys and usage.requests else [missing]
            calls = [
                replace(request, n=n, seed=stable_hash(request.seed, usage.requests + i))
                for i, n in enumerate(sizes)
            ]
            results = await together(map(self._answer, calls))
            usage = sum((used for _, used in results), usage)
            drawn = [c for answer, used in results for c in self._read(request, answer, used)]
            completions += drawn[:missing]
            empty_rounds = 0 if drawn else empty_rounds + 1
            if empty_rounds > _EMPTY_RETRIES:
                reason = results[0][0].choices[0].finish_reason
                raise RuntimeError(
                    f"{self._role.model} sent null, empty or unfinished content {empty_rounds} "
                    f"times in a row, with the finish_reason {reason!r:.40}"
                )
        cut_off = sum(completion.cut_off for completion in completions)
        return completions, replace(usage, samples=request.n, cut_off=cut_off)

    def _read(self, request: Request, answer: ChatResponse, used: Usage) -> list[Completion]:
        limit = token_limit(self._body(request)) or 10**6
        # Servers count the tokens of all choices together.
        each, sent = used.output_tokens // len(answer.choices), replace(request, max_tokens=limit)
        completions = list(filter(None, (c.completion(sent, each) for c in answer.choices)))
        if request.entropy and any(c.text and not c.entropies for c in completions):
            raise self._no_entropy()
        return completions

    async def _answer(self, request: Request, patient: bool = True) -> tuple[ChatResponse, Usage]:
        """Send a request, and again if the model thought unasked and can be kept from that."""
        may_switch = self._no_thinking is None and not (is_to_think(request) or request.verbatim)
        answer, used = await self._post(request, {}, patient)
        if may_switch and answer.shows_thinking:
            await self._switch_thinking_off(request)
            answer, again = await self._post(request, {}, patient)
            used += again
        return answer, used

    async def _switch_thinking_off(self, request: Request) -> None:
        async with self._probing:
            if self._no_thinking is not None:
                return
            taken: Body = {}
            plain = body_of(replace(request, n=1), self._role, self.refused_keys, {})
            plain = self._signatures.added_to(plain)
            for switch in NO_THINKING:
                with suppress(Refused):
                    answer, _ = await self._endpoint.post(plain | switch)
                    taken = switch
                    if not answer.shows_thinking:
                        break
            else:
                log.warning(
                    "%s thinks whatever it is sent, and that counts towards max_tokens.",
                    self._place,
                )
            self._no_thinking = taken

    async def _ensure_continuing(self) -> None:
        """Check once that the server can continue a message. One that can't gives no error."""
        async with self._probing:
            if self._continues:
                return
            begun = Message(role="assistant", content="<think>\nI will say")
            body = self._body(Request((_HELLO, begun), 1, max_tokens=16))
            closed = {key: value for key, value in body.items() if key not in CONTINUE}
            try:
                shown, _ = await self._endpoint.post(body | {"return_prompt_text": True})
                ended, _ = await self._endpoint.post(closed)
                problem = _why_cannot_continue(shown, ended)
            except Refused as refusal:
                if not refusal.detail:
                    raise  # a failure, which may pass
                problem = f"it refuses the request ({refusal.detail})"
            if problem:
                raise OdqsError(
                    f"{self._place} cannot continue an unfinished message: {problem}. "
                    "Use the vllm or transformers engine, or a vLLM server whose chat template "
                    "leaves the last message as it is."
                )
            self._continues = True

    async def _post(
        self, request: Request, more: Mapping[str, Any], patient: bool = True
    ) -> tuple[ChatResponse, Usage]:
        """Send one request, without the optional settings that the server will not take."""
        refused = set(self.refused_keys)
        while True:
            body = body_of(request, self._role, refused, self._no_thinking) | dict(more)
            is_signed = self._signatures.are_required
            try:
                answer, usage = await self._endpoint.post(
                    self._signatures.added_to(body), patient=patient
                )
                is_small = token_limit(body) < LEAST_TOKENS and SMALL_LIMIT not in refused
                if not (answer.refused_at_limit and is_small):
                    break
                refused.add(SMALL_LIMIT)
            except Refused as refusal:
                if _TOO_LONG.search(refusal.detail):
                    raise ContextOverflow from None
                if "thought_signature" in refusal.detail and not is_signed:
                    self._signatures.are_required = True
                    continue
                if request.entropy and "logprobs" in refusal.detail:
                    raise self._no_entropy() from None
                is_untried = request.thinking or not self._takes_tools
                if (
                    request.tools
                    and is_untried
                    and "tool_choice" not in body
                    and _NO_TOOLS.search(refusal.detail)
                ):
                    raise OdqsError(
                        f"{self._place} takes no tools ({refusal.detail}). Use a model that calls "
                        "them. OpenAI's do so only with thinking: false. Start vLLM with "
                        "--enable-auto-tool-choice and --tool-call-parser, or llama-server with "
                        "--jinja."
                    ) from None
                suspect = suspect_in(request, body, refusal.detail, self._role, guess=not patient)
                if not suspect or suspect in refused:
                    raise
                refused.add(suspect)
        self._signatures.keep(body, answer)
        self._takes_tools |= bool(request.tools)
        self._takes_n |= len(answer.choices) > 1
        self._lone_choices += body.get("n", 1) > len(answer.choices) and not self._takes_n
        self.refused_keys |= refused | ({"n"} if self._lone_choices >= _LONE_CHOICES else set())
        if _was_cut(request, answer):
            log.warning(
                "%s cuts long prompts short, so their episodes end as context_full. "
                "Give it a longer context: for Ollama, set OLLAMA_CONTEXT_LENGTH.",
                self._place,
            )
            raise ContextOverflow
        return answer, usage

    def _body(self, request: Request) -> Body:
        return body_of(request, self._role, self.refused_keys, self._no_thinking)

    def _no_entropy(self) -> NoProbabilities:
        return NoProbabilities(
            f"{self._place} does not give {TOP_TOKENS} top_logprobs, which entropy is read from. "
            "Use the vllm or transformers engine, or a vLLM server."
        )


def _was_cut(request: Request, answer: ChatResponse) -> bool:
    words = sum(len(message["content"].split()) for message in request.messages)
    counts = answer.usage
    read = (counts.prompt_tokens or words) + counts.prompt_tokens_details.cached_tokens
    return words > _LONG_PROMPT and read < _TOKENS_A_WORD * words


def _why_cannot_continue(continued: ChatResponse, closed: ChatResponse) -> str | None:
    """Why the server cannot continue a message, from one chat sent continued and closed."""
    short, long = continued.usage.prompt_tokens, closed.usage.prompt_tokens
    if not (short and long):
        return "it counts no prompt tokens, so nothing shows that it does"
    if short >= long:
        return "it ignores continue_final_message"
    if "</think>" in continued.prompt_text.rpartition(_HELLO["content"])[2]:
        return "its chat template puts a closed <think> block before the message"
    if not {"stop_reason", "matched_stop"} & continued.choices[0].model_fields_set:
        return "it does not say which stop ended a sample"
    return None
