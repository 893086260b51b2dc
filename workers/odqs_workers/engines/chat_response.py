"""The one schema that a server's response must fit, and the completions that are read from it."""

import codecs
import json
import math
from collections.abc import Iterator
from typing import Any, Self

from pydantic import BaseModel, Field, NonNegativeInt, model_validator

from odqs.core.engine import Completion, Entropy, Request
from odqs.core.markdown import split_reasoning
from odqs.core.records import ToolCall
from odqs.core.tool_calls import split_calls
from odqs_workers.engines.sampled import entropy_of, likeliest_option, up_to_stop

# Any other reason, such as `content_filter` or `error`, leaves a text that is no sample.
_ENDED = (None, "", "stop", "eos", "eos_token", "end_turn", "stop_sequence")
_CALLED = ("tool_calls", "tool_use", "function_call")
_AT_LIMIT = ("length", "model_length", "max_tokens")
# A text with more characters for each token that was allowed has overrun its limit.
_LONGEST_TOKEN = 32
# Some servers set no limit on reasoning.
_MOST_REASONING = 200_000
# If the options have less probability together, the model is writing something else there.
_LEAST_OF_OPTIONS = 0.5


class _Part(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: object) -> object:
        if isinstance(given, dict):
            return {key: value for key, value in given.items() if value is not None}
        return given


class _Chunk(_Part):
    """A piece of content that comes as a list, as Mistral's does."""

    text: str = ""
    thinking: "str | list[_Chunk]" = ""


class _Function(_Part):
    name: str = ""
    # JSON text, but a few servers send the object itself.
    arguments: str | dict[str, Any] = "{}"


class _ToolCall(_Part):
    function: _Function
    # Where Gemini puts a call's thought signature.
    extra_content: dict[str, Any] = {}


class Said(_Part):
    content: str | list[_Chunk] | None = None
    tool_calls: list[_ToolCall] = []
    reasoning: str = ""
    reasoning_content: str = ""

    @property
    def text(self) -> str | None:
        return None if self.content is None else _joined(self.content)

    def calls(self, most: int) -> Iterator[ToolCall]:
        """Arguments of over `most` characters are cut, and so are broken."""
        for function in (made.function for made in self.tool_calls):
            given = function.arguments
            text = given if isinstance(given, str) else json.dumps(given)
            yield ToolCall.of(function.name, text[:most])

    @property
    def thought(self) -> str:
        chunks = self.content if isinstance(self.content, list) else ()
        inner = "".join(_joined(chunk.thinking) for chunk in chunks)
        return self.reasoning or self.reasoning_content or inner


class Token(_Part):
    token: str = ""
    decoded_token: str = ""
    logprob: float = 0.0
    bytes: list[int] = []
    top_logprobs: list["Token"] = []


class _Logprobs(_Part):
    content: list[Token] = []


class Choice(BaseModel):
    message: Said | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None
    # Where vLLM and SGLang say which stop was hit.
    stop_reason: Any = None
    matched_stop: Any = None

    def completion(self, request: Request, tokens: int) -> Completion | None:
        """None if the server gave null or empty text, or broke off for a reason of its own."""
        said, reason = self.message or Said(), self.finish_reason and self.finish_reason.lower()
        content, thought, cut_off = said.text, said.thought, reason in _AT_LIMIT
        stops = (self.stop_reason, self.matched_stop)
        matched = next((stop for stop in stops if stop in request.stop), "")
        most = _LONGEST_TOKEN * request.max_tokens
        calls = tuple(said.calls(most)) if request.tools else ()
        if not (cut_off or reason in _ENDED or (request.tools and reason in _CALLED)):
            return None
        if thought and request.verbatim:
            # The server has parted the reasoning from the rest, and dropped the tag between them.
            content = thought if content is None else f"{thought}</think>{content}"
        # Some servers ignore `stop`.
        output, found = up_to_stop(_valid_utf8(content or ""), request.stop)
        reasoning, text = ("", output) if request.verbatim else split_reasoning(output)
        if thought and not request.verbatim:
            reasoning = _valid_utf8(thought)
        cut_off = cut_off and not found
        # Reasoning, shown or only billed, can use up the limit before any text is written.
        if not (text.strip() or calls or found or matched or (cut_off and (reasoning or tokens))):
            return None
        if len(text) > most:
            text, cut_off = text[:most], True
        if request.tools and not request.verbatim:
            # A server with no parser for this model leaves a call's markup in the text.
            text, unparsed = split_calls(text, request.tools)
            calls = calls or unparsed
        entropies = tuple(entropy for entropy in self._entropies() if entropy.start < len(text))
        reasoning = reasoning[: max(most, _MOST_REASONING)]
        return Completion(text, reasoning, cut_off, found or matched, tokens, entropies, calls)

    def option(self, request: Request) -> Completion | None:
        """The options' probabilities at the first word that is not the lead, if they stand there.

        A server cannot be given the lead, so the model may write it or leave it out.
        """
        tokens = self.logprobs.content if self.logprobs else []
        written, lead = "".join(token.token for token in tokens), request.lead.strip()
        start = written.index(lead) + len(lead) if lead in written else 0
        for token in tokens:
            if start <= 0 and any(map(str.isalnum, token.token)):
                rivals = ((rival.token, math.exp(rival.logprob)) for rival in token.top_logprobs)
                return likeliest_option(request, rivals, _LEAST_OF_OPTIONS)
            start -= len(token.token)
        return None

    def _entropies(self) -> Iterator[Entropy]:
        start, characters = 0, codecs.getincrementaldecoder("utf-8")("replace")
        for token in self.logprobs.content if self.logprobs else ():
            if token.top_logprobs:
                yield Entropy(start, entropy_of([rival.logprob for rival in token.top_logprobs]))
            written = bytes(token.bytes) or token.token.encode(errors="replace")
            start += len(characters.decode(written))


class _Details(_Part):
    cached_tokens: NonNegativeInt = 0
    cache_write_tokens: NonNegativeInt = 0
    reasoning_tokens: NonNegativeInt = 0


class Counts(_Part):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    total_tokens: NonNegativeInt = 0
    prompt_tokens_details: _Details = _Details()
    completion_tokens_details: _Details = _Details()

    @property
    def unlisted(self) -> int:
        """Gemini's thinking is billed as output, but shows only in the total."""
        if self.prompt_tokens is None:
            return 0
        return max(0, self.total_tokens - self.prompt_tokens - (self.completion_tokens or 0))


class ChatResponse(_Part):
    choices: list[Choice] = Field(min_length=1)
    usage: Counts = Counts()
    # Set where the server gave an error for a text that reached its limit.
    refused_at_limit: bool = False
    # vLLM's, where they are asked for.
    prompt_text: str = ""
    prompt_logprobs: list[dict[str, Token] | None] = []

    @classmethod
    def at_limit(cls, n: int, limit: int, *, is_thinking: bool) -> Self:
        """What OpenAI means by its error that the output limit was reached: `n` cut-off texts."""
        details = _Details(reasoning_tokens=n * limit if is_thinking else 0)
        usage = Counts(completion_tokens=n * limit, completion_tokens_details=details)
        return cls(choices=[Choice(finish_reason="length")] * n, usage=usage, refused_at_limit=True)

    @property
    def written(self) -> str:
        said = (choice.message for choice in self.choices if choice.message)
        return "".join(f"{m.text or ''}{m.thought}{m.tool_calls or ''}" for m in said)

    @property
    def shows_thinking(self) -> bool:
        counts, messages = self.usage, [choice.message or Said() for choice in self.choices]
        is_billed = counts.unlisted or counts.completion_tokens_details.reasoning_tokens
        texts = (said.thought or split_reasoning(said.text or "")[0] for said in messages)
        return bool(is_billed) or any(text.strip() for text in texts)


def _joined(content: str | list[_Chunk]) -> str:
    return content if isinstance(content, str) else "".join(chunk.text for chunk in content)


def _valid_utf8(text: str) -> str:
    """Replace any half of a character that was cut off. JSON can hold one, and Parquet cannot."""
    return text.encode(errors="replace").decode()
