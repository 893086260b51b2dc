"""Any OpenAI-compatible server: what to send it, and how to read what comes back."""

import re
from dataclasses import replace
from typing import Any

from odqs.concurrency import together
from odqs.engine import Completion, Request
from odqs.errors import ContextOverflow, OdqsError
from odqs.play import stable_hash
from odqs.records import Usage
from odqs.scoring.exact import ShortAnswer
from odqs.thinking import split_reasoning
from odqs_workers.engines import Setup
from odqs_workers.engines.endpoint import Endpoint, Refused

# What a server may refuse without harm to the data, the least useful first. The first three keep
# a vLLM server from applying the model's own sampling defaults, and from thinking unasked.
_OPTIONAL = ("top_k", "repetition_penalty", "chat_template_kwargs", "top_p", "seed", "n")
_TOO_LONG = re.compile(r"context.(length|window|size)|too long|maximum model length", re.IGNORECASE)
_NULL_RETRIES = 3


class OpenAIEngine:
    def __init__(self, setup: Setup) -> None:
        self._role = setup.role
        self._endpoint = Endpoint(setup)
        self._refused: set[str] = set()

    async def check(self) -> Usage:
        """One tiny request, which shows a wrong key, model or address before the run starts."""
        hello = Request(({"role": "user", "content": "Say OK."},), temperature=1, max_tokens=16)
        try:
            return (await self._call(hello, patient=False))[1]
        except Refused as refusal:
            raise OdqsError(str(refusal)) from None

    async def chance(self, request: Request, answer: ShortAnswer) -> tuple[float, Usage]:
        raise OdqsError("The openai engine cannot compute exact scores.")

    async def sample(self, request: Request) -> tuple[list[Completion], Usage]:
        completions: list[Completion] = []
        usage, barren = Usage(), 0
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
            barren = 0 if drawn else barren + 1
            if barren > _NULL_RETRIES:
                raise RuntimeError(f"{self._role.model} sent null content {barren} times in a row")
        cut_off = sum(completion.cut_off for completion in completions)
        return completions, replace(usage, samples=request.n, cut_off=cut_off)

    async def _call(self, request: Request, patient: bool = True) -> tuple[list[Completion], Usage]:
        """Send one request, without the optional parameters that the server will not take."""
        refused = set(self._refused)
        while True:
            body = self._body(request, refused)
            try:
                answer = await self._endpoint.post(body, patient=patient)
                break
            except Refused as refusal:
                if _TOO_LONG.search(refusal.said):
                    raise ContextOverflow from None
                suspects = _suspects(body, refusal.said, guess=not patient)
                if not (suspects := suspects - self._role.engine_args.keys()):
                    raise
                refused |= suspects
        if len(answer["choices"]) < body.get("n", 1):
            refused.add("n")
        self._refused |= refused
        completions = filter(None, map(_completion, answer["choices"]))
        return list(completions), self._usage(body, answer)

    def _body(self, request: Request, refused: set[str]) -> dict[str, Any]:
        body = {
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
            "chat_template_kwargs": {"enable_thinking": request.thinking},
        }
        body = {key: value for key, value in body.items() if key not in refused}
        return {k: v for k, v in (body | self._role.engine_args).items() if v is not None}

    def _usage(self, body: dict[str, Any], answer: dict[str, Any]) -> Usage:
        # A server that reports no usage is taken to spend a token on every three characters.
        told = answer.get("usage") or {}
        prompt = told.get("prompt_tokens", len(str(body["messages"])) // 3)
        output = told.get("completion_tokens", len(str(answer["choices"])) // 3)
        cached = (told.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
        return Usage(1, prompt, cached, output)


def _suspects(body: dict[str, Any], said: str, *, guess: bool) -> set[str]:
    """The parameters that a refusal names; if it names none, the next one to try without.

    In mid-run that can only be `n`, which the first request lacked. Any other guess would change
    the sampling of the rest of the run because of one bad prompt.
    """
    if "max_tokens" in body and "max_completion_tokens" in said:
        return {"max_tokens"}
    sent = [key for key in _OPTIONAL if key in body]
    named = {key for key in sent if re.search(rf"(?<![\w\\]){key}\b", said)}
    return named or (set(sent[:1]) if guess else {"n"} & set(sent) if said else set())


def _completion(choice: dict[str, Any]) -> Completion | None:
    """None where the server sent no text and gave no reason: that is its fault, not an answer."""
    message = choice.get("message") or {}
    cut_off = choice.get("finish_reason") == "length"
    if message.get("content") is None and not cut_off:
        return None
    reasoning, text = split_reasoning(message.get("content") or "")
    apart = message.get("reasoning") or message.get("reasoning_content")
    return Completion(_whole(text), _whole(apart or reasoning), cut_off)


def _whole(text: str) -> str:
    """JSON can hold half of a character that was cut off, and Parquet cannot."""
    return text.encode(errors="replace").decode()
