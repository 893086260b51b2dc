"""Any OpenAI-compatible server: what to send it, and how to read what comes back."""

import asyncio
import codecs
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from odqs.core.concurrency import together
from odqs.core.engine import Completion, Entropy, Request
from odqs.core.errors import ContextOverflow, NoProbabilities, OdqsError
from odqs.core.records import Message, Usage
from odqs.core.seeds import stable_hash
from odqs.core.short_answer import ShortAnswer
from odqs.core.thinking import split_reasoning
from odqs_workers.engines import Setup
from odqs_workers.engines.endpoint import Endpoint, Refused
from odqs_workers.engines.sampled import TOP_TOKENS, entropy_of, up_to_stop
from odqs_workers.engines.server_logprobs import ServerLogprobs

# What a server may refuse without harm to the data, the least useful first. The first three keep
# a vLLM server from applying the model's own sampling defaults, and from thinking unasked.
_OPTIONAL = ("top_k", "repetition_penalty", "chat_template_kwargs", "top_p", "seed", "n")
_TOO_LONG = re.compile(r"context.(length|window|size)|too long|maximum model length", re.IGNORECASE)
_NULL_RETRIES = 3
_HELLO = Message(role="user", content="Say OK.")
_CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
# Where vLLM and SGLang say which stop was hit.
_STOP_KEYS = ("stop_reason", "matched_stop")


class OpenAIEngine:
    def __init__(self, setup: Setup) -> None:
        self._role = setup.role
        self._endpoint = Endpoint(setup)
        self._refused: set[str] = set()
        self._place = f"{setup.name}: the server of {setup.role.model}"
        self._continues = False
        self._probing = asyncio.Lock()
        self._logprobs = ServerLogprobs(self._post, self._place, setup.role.engine_args)

    async def check(self) -> Usage:
        """One tiny request, which shows a wrong key, model or address before the run starts."""
        hello = Request((_HELLO,), temperature=1, max_tokens=16)
        try:
            return (await self._call(hello, patient=False))[1]
        except Refused as refusal:
            raise OdqsError(str(refusal)) from None

    async def answer_probability(
        self, request: Request, answer: ShortAnswer
    ) -> tuple[float, Usage]:
        return await self._logprobs.answer_probability(request, answer)

    async def logprob(self, request: Request, text: str) -> tuple[float, Usage]:
        return await self._logprobs.logprob(request, text)

    async def sample(self, request: Request) -> tuple[list[Completion], Usage]:
        completions: list[Completion] = []
        usage, empty_rounds = Usage(), 0
        probes = await self._ensure_continuing() if request.continues else Usage()
        while missing := request.n - len(completions):
            # Without `n`, one request goes ahead, so that the others find its prompt cached.
            sizes = [1] * missing if "n" in self._refused and usage.requests else [missing]
            calls = [
                replace(request, n=n, seed=stable_hash(request.seed, usage.requests + i))
                for i, n in enumerate(sizes)
            ]
            results = await together(map(self._call, calls))
            usage = sum((used for _, used in results), usage)
            drawn = [completion for batch, _ in results for completion in batch]
            completions += drawn[:missing]
            empty_rounds = 0 if drawn else empty_rounds + 1
            if empty_rounds > _NULL_RETRIES:
                raise RuntimeError(
                    f"{self._role.model} sent null content {empty_rounds} times in a row"
                )
        cut_off = sum(completion.cut_off for completion in completions)
        return completions, replace(usage + probes, samples=request.n, cut_off=cut_off)

    async def _ensure_continuing(self) -> Usage:
        """Check once that the server can continue a message. One that can't gives no error."""
        async with self._probing:
            if self._continues:
                return Usage()
            begun = Message(role="assistant", content="<think>\nI will say")
            body = self._body(Request((_HELLO, begun), 1, max_tokens=16), self._refused)
            closed = {key: value for key, value in body.items() if key not in _CONTINUE}
            try:
                answers = [
                    await self._endpoint.post(probe)
                    for probe in (body | {"return_prompt_text": True}, closed)
                ]
                problem = _why_cannot_continue(*answers)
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
            return sum((self._usage(body, answer) for answer in answers), Usage())

    async def _call(self, request: Request, patient: bool = True) -> tuple[list[Completion], Usage]:
        answer, usage = await self._post(request, {}, patient)
        choices = answer["choices"]
        # Servers count the tokens of all choices together.
        read = (_completion(c, request, usage.output_tokens // len(choices)) for c in choices)
        completions = list(filter(None, read))
        if request.entropy and any(c.text and not c.entropies for c in completions):
            raise self._no_entropy()
        return completions, usage

    async def _post(
        self, request: Request, more: Mapping[str, Any], patient: bool = True
    ) -> tuple[dict[str, Any], Usage]:
        """Send one request, without the optional parameters that the server will not take."""
        refused = set(self._refused)
        while True:
            body = self._body(request, refused) | dict(more)
            try:
                answer = await self._endpoint.post(body, patient=patient)
                break
            except Refused as refusal:
                if _TOO_LONG.search(refusal.detail):
                    raise ContextOverflow from None
                suspects = _refused_keys(body, refusal.detail, guess=not patient)
                if request.choices and "response_format" in body:
                    suspects = suspects or {"response_format"}
                if request.entropy and "logprobs" in refusal.detail:
                    raise self._no_entropy() from None
                if not (suspects := suspects - self._role.engine_args.keys()):
                    raise
                refused |= suspects
        if len(answer["choices"]) < body.get("n", 1):
            refused.add("n")
        self._refused |= refused
        return answer, self._usage(body, answer)

    def _no_entropy(self) -> NoProbabilities:
        return NoProbabilities(
            f"{self._place} does not give {TOP_TOKENS} top_logprobs, which entropy is read from. "
            "Use the vllm or transformers engine, or a vLLM server."
        )

    def _body(self, request: Request, refused: set[str]) -> dict[str, Any]:
        begun = request.messages[-1]["content"] if request.continues else ""
        thinking = request.thinking or begun.lstrip().startswith("<think>")
        body: dict[str, Any] = {
            "model": self._role.model,
            "messages": list(request.messages),
            "temperature": request.temperature,
            "max_completion_tokens"
            if "max_tokens" in refused
            else "max_tokens": request.max_tokens,
            "n": request.n if request.n > 1 else None,
            "seed": request.seed,
            "top_p": 1.0,
            "top_k": -1,
            "repetition_penalty": 1.0,
            "chat_template_kwargs": {"enable_thinking": thinking},
            "response_format": _one_of(request.choices) if request.choices else None,
        }
        body = {key: value for key, value in body.items() if key not in refused}
        body |= self._role.engine_args
        # The data would be wrong without these, so neither a refusal nor a recipe takes them away.
        if request.stop:
            own = self._role.engine_args.get("stop") or []
            body["stop"] = [*request.stop, *([own] if isinstance(own, str) else own)]
        if request.entropy:
            body |= {"logprobs": True, "top_logprobs": TOP_TOKENS}
        if request.continues:
            body |= _CONTINUE
        return {key: value for key, value in body.items() if value is not None}

    def _usage(self, body: dict[str, Any], answer: dict[str, Any]) -> Usage:
        # A server that reports no usage is taken to spend a token on every three characters.
        usage = answer.get("usage") or {}
        prompt = usage.get("prompt_tokens", len(str(body["messages"])) // 3)
        output = usage.get("completion_tokens", len(str(answer["choices"])) // 3)
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
        return Usage(1, prompt, cached, output)


def _one_of(choices: tuple[str, ...]) -> dict[str, Any]:
    """A JSON schema is the one constraint that OpenAI, vLLM, SGLang and llama.cpp all take."""
    schema = {
        "type": "object",
        "properties": {"choice": {"type": "string", "enum": list(choices)}},
        "required": ["choice"],
        "additionalProperties": False,
    }
    named = {"name": "choice", "strict": True, "schema": schema}
    return {"type": "json_schema", "json_schema": named}


def _refused_keys(body: dict[str, Any], detail: str, *, guess: bool) -> set[str]:
    """The parameters that a refusal names; if it names none, the next one to try without.

    In mid-run that can only be `n`, which the first request lacked. Any other guess would change
    the sampling of the rest of the run because of one bad prompt.
    """
    if "max_tokens" in body and "max_completion_tokens" in detail:
        return {"max_tokens"}
    sent = [key for key in _OPTIONAL if key in body]
    named = {key for key in sent if re.search(rf"(?<![\w\\]){key}\b", detail)}
    return named or (set(sent[:1]) if guess else {"n"} & set(sent) if detail else set())


def _why_cannot_continue(continued: dict[str, Any], closed: dict[str, Any]) -> str | None:
    """Why the server cannot continue a message, from one chat sent continued and closed."""
    short, long = (
        (answer.get("usage") or {}).get("prompt_tokens") for answer in (continued, closed)
    )
    if not (short and long):
        return "it counts no prompt tokens, so nothing shows that it does"
    if short >= long:
        return "it ignores continue_final_message"
    if (shown := continued.get("prompt_text")) and "</think>" in shown.rpartition(
        _HELLO["content"]
    )[2]:
        return "its chat template puts a closed <think> block before the message"
    if not any(key in continued["choices"][0] for key in _STOP_KEYS):
        return "it does not say which stop ended a sample"
    return None


def _completion(choice: dict[str, Any], request: Request, tokens: int) -> Completion | None:
    """Read one choice. None if it has no text and no reason for that: a server's fault."""
    message = choice.get("message") or {}
    content = message.get("content")
    thought = message.get("reasoning") or message.get("reasoning_content")
    cut_off = choice.get("finish_reason") == "length"
    matched = next((choice[key] for key in _STOP_KEYS if choice.get(key) in request.stop), "")
    if content is None and not (cut_off or matched or (thought and request.verbatim)):
        return None
    if thought and request.verbatim:
        # The server has parted the reasoning from the rest, and dropped the tag between them.
        content = thought if content is None else f"{thought}</think>{content}"
    # Some servers ignore `stop`.
    output, found = up_to_stop(_valid_utf8(content or ""), request.stop)
    reasoning, text = ("", output) if request.verbatim else split_reasoning(output)
    if thought and not request.verbatim:
        reasoning = _valid_utf8(thought)
    if request.choices:
        with suppress(ValueError, KeyError, TypeError):  # The server has ignored the schema.
            text = f"{request.lead} {json.loads(text)['choice']}"
    entropies = tuple(entropy for entropy in _entropies(choice) if entropy.start < len(text))
    return Completion(text, reasoning, cut_off and not found, found or matched, tokens, entropies)


def _entropies(choice: dict[str, Any]) -> Iterator[Entropy]:
    start, characters = 0, codecs.getincrementaldecoder("utf-8")("replace")
    for token in (choice.get("logprobs") or {}).get("content") or ():
        if top := token.get("top_logprobs"):
            yield Entropy(start, entropy_of([rival["logprob"] for rival in top]))
        written = bytes(token.get("bytes") or token["token"].encode(errors="replace"))
        start += len(characters.decode(written))


def _valid_utf8(text: str) -> str:
    """Replace any half of a character that was cut off. JSON can hold one, and Parquet cannot."""
    return text.encode(errors="replace").decode()
