"""A role's `cache`: a folder that keeps a model's answers, for jobs that repeat its requests."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from odqs.core.engine import Completion
from odqs.core.records import Usage
from odqs.recipe import Role
from odqs.storage.folder import Folder
from odqs_workers.remote import EngineCall

Served = tuple[Any, Usage]

_ANSWER: TypeAdapter[list[Completion] | float] = TypeAdapter(
    list[Completion] | float, config={"ser_json_inf_nan": "constants"}
)
_OF_THE_MODEL = {"model", "adapter_hash", "engine", "engine_args", "base_url"}


async def remembered(
    role: Role, call: EngineCall, serve: Callable[[EngineCall], Awaitable[Served]]
) -> Served:
    """A request has its seed, so only the very same draw is reused. It then uses nothing."""
    if not role.cache:
        return await serve(call)
    asked = call._replace(request=replace(call.request, order=0))
    key = hashlib.sha256(f"{role.model_dump_json(include=_OF_THE_MODEL)} {asked}".encode())
    folder, name = Folder(role.cache), f"{key.hexdigest()}.json"
    if kept := await asyncio.to_thread(folder.read, name):
        return _ANSWER.validate_json(kept), Usage()
    answer, usage = await serve(call)
    await asyncio.to_thread(folder.write, name, _ANSWER.dump_json(answer))
    return answer, usage
