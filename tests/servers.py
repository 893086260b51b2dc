"""An OpenAI-compatible server that misbehaves as a test tells it to."""

import asyncio

from aiohttp import web

from tests.simulated_server import Server


def error(status, message, **headers):
    return web.json_response({"error": {"message": message}}, status=status, headers=headers)


class Faulty(Server):
    """`fault(number, body)` returns a response, the name of a misdeed, or None to behave."""

    def __init__(self, fault=lambda number, body: None, world=None):
        super().__init__(world)
        self.fault, self.bodies, self.keys, self.billed = fault, [], set(), []

    async def respond(self, request, body):
        self.bodies.append(body)
        self.keys.add(request.headers.get("Authorization"))
        fault = self.fault(len(self.bodies), body)
        if isinstance(fault, web.Response):
            return fault
        if fault == "hang":
            await asyncio.Event().wait()
        if fault == "drop":
            request.transport.abort()
        answer = await self.completion(body | {"n": 1} if fault == "ignore n" else body)
        if fault == "null":
            answer["choices"][0]["message"] = {"content": None, "reasoning": "Perhaps 7."}
        self.billed.append(answer["usage"]["total_tokens"])
        return web.json_response(answer)
