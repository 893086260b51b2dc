"""Getting one request through to an API: retries, outages, and errors that hold no key."""

import asyncio
import json
import random
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cache, cached_property, partial
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from pydantic import ValidationError
from yarl import URL

from odqs.core.errors import BudgetSpent, OdqsError
from odqs.core.log import log
from odqs.core.records import Usage
from odqs.recipe.access import KEY_VARIABLE, access_here, address_of, key_variable
from odqs_workers.budget import priced, worst_cost
from odqs_workers.engines import Setup
from odqs_workers.engines.chat_request import Body, token_limit
from odqs_workers.engines.chat_response import ChatResponse, Counts
from odqs_workers.engines.pacing import Pacer

# After this many tries, a request that fails while the server serves others is given up.
_TRIES = 6
_LONGEST_PAUSE = 15.0
_TOKENS_A_TIMEOUT = 4096
# After this long, a server that has never answered is not tried again.
_FIRST_ANSWER_SECONDS = 60.0
# A shorter key is a placeholder, such as "ollama", and a reply may well have that word.
_SHORTEST_SECRET = 12
_NO_QUOTA = re.compile(
    r"insufficient.(quota|credit|balance)|exceeded your current quota|balance is too low", re.I
)
_LIMIT_REACHED = re.compile(r"could not finish the message", re.I)


class Refused(Exception):
    """The server rejected this request's content. `detail` is its message, if it gave a reason."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


class _Denied(OdqsError):
    """HTTP 403 or 404. Some gateways answer so to one prompt that they dislike."""


@dataclass(frozen=True)
class _Retry:
    """A failed try that is worth repeating. `throttled` means the server asked to slow down."""

    cause: str
    throttled: bool = False


class Endpoint:
    def __init__(self, setup: Setup) -> None:
        role = self._role = setup.role
        self._name, self._wait_seconds, self._meter = setup.name, setup.wait_seconds, setup.meter
        if not ((access := setup.access or access_here(role)) or role.base_url):
            raise OdqsError(
                f"{setup.name}: {key_variable(role)} is not set. "
                "Set it, or give the role a base_url."
            )
        self._key = access.key.get_secret_value() if access and access.key else ""
        base = URL(access.url if access else address_of(role))
        self._url = base / "chat/completions"
        self._proxy = None if proxy_bypass(base.host or "") else getproxies().get(base.scheme)
        self._place = f"{setup.name}: {role.model} at {base.with_user(None).with_query(None)}"
        # Each replica keeps to its share, so the limit holds for all with no traffic between them.
        self._pacer = Pacer(60 * role.replicas / (role.requests_per_minute or float("inf")))
        self._warn_once = cache(log.warning)
        self._served_at = time.monotonic()

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        # Not the openai SDK, which spends several times the CPU on a request. Its retries would
        # be of no use either, since each try has to be paced.
        return aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else None,
            connector=aiohttp.TCPConnector(limit=0),
        )

    async def close(self) -> None:
        await self._session.close()

    async def post(
        self, body: dict[str, Any], *, patient: bool = True
    ) -> tuple[ChatResponse, Usage]:
        """Send a request, with retries. Only if `patient` is a server that is down waited for."""
        try:
            return await self._retried(body, patient=patient)
        except _Denied as denial:
            if patient and await self._serves_others(body):
                raise Refused(f"{self._place} serves others, but not this request.") from denial
            raise

    async def _retried(self, body: dict[str, Any], *, patient: bool) -> tuple[ChatResponse, Usage]:
        began, tries, server_is_up = time.monotonic(), 0, False
        while isinstance(outcome := await self._try(body, patient), _Retry):
            tries += 1
            if not outcome.throttled:
                if server_is_up:
                    raise Refused(f"{self._place} failed a request {tries} times: {outcome.cause}")
                waited = time.monotonic() - began
                if not patient and (tries >= _TRIES or waited > _FIRST_ANSWER_SECONDS):
                    raise OdqsError(
                        f"{self._place} does not answer ({outcome.cause}). "
                        "Start the server, or correct the role's base_url."
                    )
                if tries >= _TRIES or waited > self._wait_seconds:
                    server_is_up = await self._serves_others(body)
            if (silent := time.monotonic() - max(began, self._served_at)) > self._wait_seconds:
                raise OdqsError(
                    f"{self._place} has served nothing for {silent:.0f} s ({outcome.cause}). "
                    "Run the same command when it is back, or raise cluster.wait_seconds."
                )
            pause = min(_LONGEST_PAUSE, 2.0 ** min(tries - 3, 9))
            await asyncio.sleep(pause * random.uniform(0.5, 1))
        return outcome

    async def _serves_others(self, body: dict[str, Any]) -> bool:
        """Whether a trivial request succeeds, which tells an outage from one bad request."""
        hello = body | {"messages": [{"role": "user", "content": "Say OK."}]}
        hello.pop("n", None)
        return not isinstance(await self._try(hello), _Retry)

    async def _try(self, body: Body, capped: bool = True) -> tuple[ChatResponse, Usage] | _Retry:
        """Send a request once. The greeting at the start is counted, but `stop.usd` lets it by."""
        gap = await self._pacer.wait()
        prompt = body["messages"], body.get("tools")
        worst = worst_cost(self._role.prices, prompt, token_limit(body), body.get("n", 1))
        outcome, usage = await self._meter.run(partial(self._send, body), worst if capped else 0)
        if isinstance(outcome, Exception):
            raise outcome
        if isinstance(outcome, _Retry):
            if outcome.throttled:
                self._warn_once(f"{self._place} limits the rate of requests. The run slows down.")
                self._pacer.throttled(gap)
            return outcome
        self._pacer.answered()
        self._served_at = time.monotonic()
        return outcome, usage

    async def _send(self, body: Body) -> tuple[ChatResponse | _Retry | Exception, Usage]:
        """The outcome of one HTTP request, and what it is billed for, even if it is of no use."""
        n, limit = body.get("n", 1), token_limit(body)
        # A server shows no progress until it has finished, so a longer text gets more time.
        seconds = self._role.timeout_seconds * max(1, limit / _TOKENS_A_TIMEOUT)
        timeout = aiohttp.ClientTimeout(seconds, sock_connect=10)
        try:
            # aiohttp drops the key if it is redirected to another host, port or scheme.
            async with self._session.post(
                self._url, json=body, proxy=self._proxy, timeout=timeout
            ) as response:
                text = await response.text(errors="replace")
        except aiohttp.ClientError as error:
            # Only its text goes on: the error itself holds the request's headers.
            return _Retry(self._scrubbed(f"{type(error).__name__}: {error}")), Usage()
        except TimeoutError:
            # The server has the request, and may well write and bill all that it is allowed.
            return _Retry("timed out"), self._billed(body, Counts(completion_tokens=n * limit))

        outcome: ChatResponse | _Retry | Exception
        if response.ok:
            outcome = self._parsed(text)
        elif response.status == 400 and _LIMIT_REACHED.search(text):
            # A call that is cut off gives this error too. Any other text would have been sent.
            outcome = ChatResponse.at_limit(n, limit, is_thinking="tools" not in body)
        else:
            outcome = self._classify(response.status, text, response.headers.get("Retry-After"))
        if isinstance(outcome, ChatResponse):
            return outcome, self._billed(body, outcome.usage, outcome.written)
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            return outcome, self._billed(body, Counts.model_validate(json.loads(text)["usage"]))
        return outcome, Usage()

    def _parsed(self, text: str) -> ChatResponse | _Retry:
        try:
            return ChatResponse.model_validate(json.loads(text, object_hook=self._keyless))
        except ValidationError as error:
            fault = error.errors()[0]
            found = f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}, in {text}"
            return _Retry(f"not a chat completion: {self._scrubbed(found)}")
        except (ValueError, RecursionError):
            return _Retry(f"not a chat completion: {self._scrubbed(text)}")

    def _billed(self, body: Body, counts: Counts, written: str = "") -> Usage:
        """A server that reports no usage is taken to spend a token on every three characters."""
        prompt, output = counts.prompt_tokens, counts.completion_tokens
        if prompt is None:
            prompt = len(str(body["messages"]) + str(body.get("tools", ""))) // 3
        if output is None and not counts.unlisted:
            output = len(written) // 3
        cached = min(prompt, counts.prompt_tokens_details.cached_tokens)
        cache_writes = min(prompt - cached, counts.prompt_tokens_details.cache_write_tokens)
        usage = Usage(1, prompt, cached, (output or 0) + counts.unlisted)
        return priced(usage, self._role.prices, cache_writes)

    def _keyless(self, part: dict[str, Any]) -> dict[str, Any]:
        """A part of a response, without any echo of the key."""
        if len(self._key) < _SHORTEST_SECRET:
            return part
        return {k: v.replace(self._key, "[key]") if type(v) is str else v for k, v in part.items()}

    def _classify(self, status: int, text: str, retry_after: str | None) -> _Retry | Exception:
        """Turn an HTTP error into a retry, or into an exception if trying again is of no use."""
        detail = self._scrubbed(text)
        cause = f"HTTP {status}: {detail}"
        # A limit by the minute, or on credit in flight, looks so too, but says when to come back.
        passing = retry_after or re.search(r"retry.?(in|after|delay)", text, re.I)
        if (status == 402 or _NO_QUOTA.search(detail)) and not passing:
            return BudgetSpent(f"{self._place}: the quota is exhausted ({cause}).")
        # OpenAI answers 403 where a model gives no log-probabilities.
        if status == 401 or (status == 403 and "logprobs" not in detail):
            return (_Denied if status == 403 else OdqsError)(self._key_refusal(cause))
        if status in (404, 405):
            return _Denied(
                f"{self._place} was not found ({cause}). "
                "Check the model's name, and that base_url ends as the server's does, often in /v1."
            )
        if status < 500 and status not in (402, 408, 409, 429):
            return Refused(f"{self._place} refused the request ({cause}).", detail)
        self._pacer.pause(min(_retry_after(retry_after), self._wait_seconds))
        return _Retry(cause, throttled=status in (402, 429))

    def _key_refusal(self, cause: str) -> str:
        if variable := key_variable(self._role):
            return f"{self._place} refused the key ({cause}). Set {variable} to the right one."
        return (
            f"{self._place} asks for a key ({cause}), and got none: {KEY_VARIABLE} goes only to "
            f"OpenAI. Name the variable that holds this server's key in {self._name}.api_key_env."
        )

    def _scrubbed(self, text: str) -> str:
        """Remove the key from a server's text, also where its middle is starred out."""
        # A placeholder such as "x" is no secret, and blanking it would garble the message.
        text = text.replace(self._key, "[key]") if len(self._key) > 5 else text
        return re.sub(r"(?<![\w-])[\w-]+\*{3,}[\w-]*", "[key]", " ".join(text[:600].split()))


def _retry_after(header: str | None) -> float:
    """Seconds to wait. The header holds either those or a date."""
    if header and re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    try:
        return parsedate_to_datetime(header or "").timestamp() - time.time()
    except ValueError:
        return 0.0
