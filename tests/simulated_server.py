"""A quick OpenAI-compatible server on loopback, over the simulated world."""

import asyncio
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from aiohttp import web

from benchmarks.simulated import World


class Server:
    """Tests override `respond` to misbehave."""

    def __init__(self, world: World | None = None) -> None:
        self.world = world or World()
        self.arrivals: list[float] = []

    async def respond(self, request: web.Request, body: dict[str, Any]) -> web.StreamResponse:
        return web.json_response(await self.completion(body))

    async def completion(self, body: dict[str, Any]) -> dict[str, Any]:
        await asyncio.sleep(self.world.latency)
        said = self.world.say(body["messages"], body.get("n") or 1, random.Random(body.get("seed")))
        prompt = sum(len(message["content"]) for message in body["messages"]) // 4
        output = sum(map(len, said)) // 4
        return {
            "id": "simulated",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": body["model"],
            "choices": [
                {
                    "index": i,
                    "finish_reason": "stop",
                    "message": {"role": "assistant", "content": s},
                }
                for i, s in enumerate(said)
            ],
            "usage": {
                "prompt_tokens": prompt,
                "completion_tokens": output,
                "total_tokens": prompt + output,
            },
        }

    @contextmanager
    def running(self) -> Iterator[str]:
        """Serve on a thread, and yield the base URL."""

        async def chat(request: web.Request) -> web.StreamResponse:
            self.arrivals.append(time.monotonic())
            if not (body := await request.json()).get("messages"):
                return web.json_response({"error": {"message": "no messages"}}, status=400)
            return await self.respond(request, body)

        app = web.Application()
        app.add_routes([web.post("/v1/chat/completions", chat)])
        runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True
        )
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()

        async def start() -> None:
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()

        asyncio.run_coroutine_threadsafe(start(), loop).result()
        try:
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()
