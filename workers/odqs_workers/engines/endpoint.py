"""Getting one request through to an API: pacing, retries, outages, and errors that hold no key."""

import asyncio
import json
import os
import random
import re
import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import openai

from odqs.errors import BudgetSpent, OdqsError
from odqs_workers.engines import Setup

# After this many tries, a request that fails while the server serves others is given up.
_TRIES = 6
_LONGEST_PAUSE = 15.0
_NO_QUOTA = re.compile(r"insufficient.(quota|credit|balance)|exceeded your current quota", re.I)


class Refused(Exception):
    """The server rejected this request's content. `said` is its message."""

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said


@dataclass(frozen=True)
class _Setback:
    """A try that may succeed later. `throttled` means that the server asked to slow down."""

    cause: str
    throttled: bool = False


class Endpoint:
    def __init__(self, setup: Setup) -> None:
        role = self._role = setup.role
        self._wait_seconds = setup.wait_seconds
        sent = setup.api_key.get_secret_value() if setup.api_key else ""
        self._key = (sent or os.environ.get(role.api_key_env, "")).strip()
        if not (self._key or role.base_url or os.environ.get("OPENAI_BASE_URL")):
            raise OdqsError(
                f"{setup.name}: {role.api_key_env} is not set. Set it, or give the role a base_url."
            )
        # Retries are made here, where each one is paced. Local servers take any key.
        self._client = openai.AsyncOpenAI(
            base_url=role.base_url, api_key=self._key or "none", max_retries=0, timeout=None
        )
        self._place = f"{setup.name}: {role.model} at {self._client.base_url}"
        # Each replica keeps to its share, so the limit holds for all with no traffic between them.
        self._spacing = 60 * role.replicas / (role.requests_per_minute or float("inf"))
        self._next_slot = self._paused_until = 0.0
        self._served_at = time.monotonic()
        self._queue = asyncio.Lock()

    async def post(self, body: dict[str, Any], *, patient: bool = True) -> dict[str, Any]:
        """The server's answer. Unless `patient`, a server that is down is not waited for."""
        began = time.monotonic()
        tries = 0
        while True:
            tries += 1
            server_is_up = tries > _TRIES and await self._serves_others(body)
            outcome = await self._try(body)
            if not isinstance(outcome, _Setback):
                return outcome
            if not outcome.throttled and server_is_up:
                raise Refused(f"{self._place} failed this request {tries} times: {outcome.cause}")
            silent = time.monotonic() - max(began, self._served_at)
            if silent > self._wait_seconds:
                raise OdqsError(
                    f"{self._place} has served nothing for {silent:.0f} s ({outcome.cause}). "
                    "Run the same command when it is back, or raise cluster.wait_seconds."
                )
            if not (patient or outcome.throttled) and (tries == _TRIES or silent > 30):
                raise OdqsError(
                    f"{self._place} does not answer ({outcome.cause}). "
                    "Start the server, or correct the role's base_url."
                )
            await asyncio.sleep(
                min(_LONGEST_PAUSE, 2.0 ** min(tries - 3, 9)) * random.uniform(0.5, 1)
            )

    async def _serves_others(self, body: dict[str, Any]) -> bool:
        """Tell an outage from a request that the server chokes on, with a trivial one."""
        short = {key: 16 for key in ("max_tokens", "max_completion_tokens") if key in body}
        hello = body | short | {"messages": [{"role": "user", "content": "Say OK."}]}
        hello.pop("n", None)
        return not isinstance(await self._try(hello), _Setback)

    async def _try(self, body: dict[str, Any]) -> dict[str, Any] | _Setback:
        await self._pace()
        try:
            async with asyncio.timeout(self._role.timeout_seconds):
                # As plain JSON: the SDK's typed models cost more CPU than the request itself.
                answer = await self._client.post("/chat/completions", body=body, cast_to=object)
        except TimeoutError:
            return _Setback(f"no answer in {self._role.timeout_seconds:g} s")
        except openai.APIStatusError as error:
            refusal = error
        except (openai.APIError, json.JSONDecodeError) as error:
            return _Setback(self._scrubbed(f"{error.__cause__ or error!r}"))
        else:
            if not (isinstance(answer, dict) and answer.get("choices")):
                return _Setback(f"not a chat completion: {self._scrubbed(str(answer))}")
            self._served_at = time.monotonic()
            return answer
        # Outside the handler, so that no raised error chains to one that holds the request's key.
        return self._sort(refusal)

    def _sort(self, error: openai.APIStatusError) -> _Setback:
        """Raise if trying again is of no use."""
        status, said = error.status_code, self._scrubbed(str(error.body or error.message))
        cause = f"HTTP {status}: {said}"
        if status == 402 or _NO_QUOTA.search(said):
            raise BudgetSpent(f"{self._place}: the quota is exhausted ({cause}).")
        if status in (401, 403):
            fix = "Check the key in" if self._key else "Set"
            raise OdqsError(
                f"{self._place} refused the key ({cause}). {fix} {self._role.api_key_env}."
            )
        if status in (404, 405):
            raise OdqsError(
                f"{self._place} was not found ({cause}). "
                "Check the model's name, and that base_url ends as the server's does, often in /v1."
            )
        if status < 500 and status not in (408, 409, 429):
            raise Refused(f"{self._place} refused the request ({cause}).", said)
        pause = min(_retry_after(error.response.headers.get("retry-after")), self._wait_seconds)
        self._paused_until = max(self._paused_until, time.monotonic() + pause)
        return _Setback(cause, throttled=status == 429)

    async def _pace(self) -> None:
        async with self._queue:
            while (wait := max(self._next_slot, self._paused_until) - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            self._next_slot = time.monotonic() + self._spacing

    def _scrubbed(self, text: str) -> str:
        """Servers quote the key that they refuse, some of them with its middle starred out."""
        text = text.replace(self._key, "[key]") if self._key else text
        return re.sub(r"[\w-]+\*{3,}[\w-]*", "[key]", text[:400])


def _retry_after(header: str | None) -> float:
    """Seconds to wait. The header holds either those or a date."""
    if header and re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    try:
        return parsedate_to_datetime(header or "").timestamp() - time.time()
    except ValueError:
        return 0.0
