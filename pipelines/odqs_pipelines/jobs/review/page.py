"""The review page, on loopback. Only that page can read pairs or write decisions.

Its secret path keeps other users of the machine out. The Host and Origin checks keep other sites
out, and the content security policy lets no script run but the page's own.
"""

import asyncio
import secrets
from itertools import chain, takewhile
from urllib.parse import urlsplit

from aiohttp import web

from odqs.core.concurrency import run_interruptibly
from odqs.core.errors import InputError, OdqsError
from odqs.core.statistics import share
from odqs.storage.folder import Folder
from odqs_pipelines.jobs.export.decisions import Review, add_reviews, read_reviews, remove_review
from odqs_pipelines.jobs.review import ReviewablePairs
from odqs_pipelines.results.report import templates
from odqs_pipelines.terminal import console

# So many of the least sure pairs alternate with the first pairs of the random sample.
_LEAST_SURE = 20
_LOOPBACK = "127.0.0.1"


class ReviewPage:
    """Shows the first pair that people have not decided. All its state is in reviews.jsonl."""

    def __init__(self, folder: Folder, pairs: ReviewablePairs) -> None:
        self._folder, self._pairs, self._known = folder, pairs, set(pairs.ids)
        self._least_sure = pairs.least_sure(_LEAST_SURE)
        self._opening = [*chain(*zip(self._least_sure, pairs.ids, strict=False))]
        self._path, self._finished = f"/{secrets.token_urlsafe()}", asyncio.Event()
        self._template = templates(autoescape=True).get_template("review.html.jinja")

    def serve(self, port: int) -> None:
        """Serve until the reviewer finishes. Port 0 is any free one."""
        run_interruptibly(self._serve(port))

    async def _serve(self, port: int) -> None:
        runner = web.ServerRunner(web.Server(self._respond, access_log=None), shutdown_timeout=1)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, _LOOPBACK, port).start()
            except (OSError, OverflowError) as error:
                raise InputError(f"--port {port}: {error}. Choose another.") from None
            link = f"http://{_LOOPBACK}:{runner.addresses[0][1]}{self._path}"
            console.print(f"Open {link} in a browser. Finish there, or press Ctrl-C here.")
            await self._finished.wait()
        finally:
            await runner.cleanup()

    async def _respond(self, request: web.BaseRequest) -> web.Response:
        is_local = urlsplit(f"//{request.host}").hostname in (_LOOPBACK, "localhost")
        has_token = secrets.compare_digest(ascii(request.raw_path), ascii(self._path))
        is_from_page = request.headers.get("Origin") == f"http://{request.host}"
        if not (is_local and has_token and (request.method == "GET" or is_from_page)):
            raise web.HTTPForbidden(text="Open the link that `odqs review` printed.")
        try:
            return self._page() if request.method == "GET" else await self._act(request)
        except OdqsError as error:
            raise web.HTTPInternalServerError(text=str(error)) from None

    async def _act(self, request: web.BaseRequest) -> web.Response:
        """Each action names its pair, so that one which is sent twice decides no other pair."""
        match list((await request.post()).items()):
            case [("finish", _)]:
                self._finished.set()
                return web.Response(text="The review is saved. You can close this page.")
            case [("accept" | "reject" as action, str(pair_id))] if pair_id in self._known:
                add_reviews(self._folder, [Review(pair_id=pair_id, accept=action == "accept")])
            case [("undo", str(pair_id))]:
                remove_review(self._folder, pair_id)
            case _:
                raise web.HTTPBadRequest(text="This is no action on a pair of this run.")
        raise web.HTTPSeeOther(self._path)

    def _page(self) -> web.Response:
        ids, reviews, nonce = self._pairs.ids, read_reviews(self._folder), secrets.token_urlsafe()
        decided = {r.pair_id: r for r in reviews if r.is_by_people and r.pair_id in self._known}
        sample = [decided[pair_id].accept for pair_id in takewhile(decided.__contains__, ids)]
        waiting = next((each for each in chain(self._opening, ids) if each not in decided), None)
        page = self._template.render(
            pair=next(self._pairs.shown([waiting])) if waiting else None,
            is_least_sure=waiting in self._least_sure,
            decided=list(decided.values()),
            total=len(ids),
            sampled=len(sample),
            accepted=share(sum(sample), len(sample)) if sample else None,
            nonce=nonce,
        )
        headers = {
            "Content-Security-Policy": (
                f"default-src 'none'; style-src 'nonce-{nonce}'; script-src 'nonce-{nonce}'; "
                "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
            ),
            "Referrer-Policy": "same-origin",
            "Cache-Control": "no-store",
        }
        return web.Response(text=page, content_type="text/html", headers=headers)
