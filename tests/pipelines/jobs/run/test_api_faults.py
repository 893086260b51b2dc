"""Whole jobs against an API that misbehaves."""

import itertools
import os
import time

import pytest
from aiohttp import web

from odqs import OdqsError
from odqs_pipelines import generate, prepare, status
from tests.in_process import in_process
from tests.jobs import each_once, odqs, on_api, recipe_file, stored_ids
from tests.servers import Faulty, error

KEY = "sk-test-9f8e7d6c5b4a"
BOTH = ("student", "teacher")


def api_recipe(tmp_path, url, overrides=None, tasks=6, **role):
    keys = on_api(url, *BOTH, model="m", **role) | {"score.samples": 10} | (overrides or {})
    return recipe_file(tmp_path, keys, tasks=tasks)


def test_job_rides_out_every_passing_fault(tmp_path, without_ray):
    faults = {
        3: lambda: error(429, "slow down", **{"Retry-After": "0.2"}),
        9: lambda: error(500, "oops"),
        15: lambda: error(503, "overloaded"),
        21: lambda: "drop",
        27: lambda: "null",
        33: lambda: "hang",
    }

    def fault(number, body):
        if refused := [key for key in ("n", "seed") if key in body]:
            return error(400, f"Unsupported parameter: '{refused[0]}'")
        return faults.get(number % 100, lambda: None)()

    with (server := Faulty(fault)).running() as url:
        summary = generate(api_recipe(tmp_path, url, timeout_seconds=1), out=tmp_path / "out")
    assert len(server.bodies) > 200
    assert (summary.complete, summary.flags) == (True, {})
    assert stored_ids(tmp_path / "out") == each_once(6)


@pytest.mark.ray
def test_replicas_share_a_rate_limit_and_tell_of_a_refused_setting_once(
    tmp_path, caplog, embedded_ray
):
    def fault(number, body):
        is_greedy = body.get("temperature") == 0
        return error(400, "'temperature' cannot be 0") if is_greedy else None

    with (server := Faulty(fault)).running() as url:
        role = {"replicas": 2, "requests_per_minute": 1800}
        recipe = api_recipe(tmp_path, url, {"reply.samples": 1}, **role)
        summary = generate(recipe, out=tmp_path / "out")
    seconds = server.arrivals[-1] - server.arrivals[2]
    # Each replica may send at the very start, and the server may stall as it notes an arrival.
    assert 60 < len(server.arrivals) <= 30 * seconds + 25
    assert stored_ids(tmp_path / "out") == each_once(6)
    assert caplog.text.count("does not take temperature 0") == 1
    assert summary.refused["teacher"] == ["logprobs", "temperature 0"]
    assert "`temperature 0`" in (tmp_path / "out/README.md").read_text()


def test_outage_is_waited_out_within_its_bound_and_then_stops_the_run(tmp_path, without_ray):
    def outage(seconds):
        began = []

        def fault(number, body):
            began.extend([time.monotonic()] * (number == 20))
            return "drop" if began and time.monotonic() < began[0] + seconds else None

        return Faulty(fault).running()

    with outage(3600) as url, pytest.raises(OdqsError, match=r"served nothing .*wait_seconds"):
        generate(api_recipe(tmp_path, url, {"cluster.wait_seconds": 2}), out=tmp_path / "out")
    assert status(tmp_path / "out").failed == 0
    with outage(3) as url:
        assert generate(api_recipe(tmp_path, url), out=tmp_path / "out").complete
    assert stored_ids(tmp_path / "out") == each_once(6)


@pytest.mark.ray
def test_wrong_key_stops_the_run_at_once_and_shows_no_key(tmp_path, embedded_ray):
    refusal = error(401, f"Incorrect API key provided: {KEY}")
    out, environment = tmp_path / "out", os.environ | {"OWN_KEY": KEY}
    with (server := Faulty(lambda number, body: refusal)).running() as url:
        recipe = api_recipe(tmp_path, url, api_key_env="OWN_KEY")
        result = odqs("run", recipe, "--out", out, "--address", embedded_ray, env=environment)

    assert (result.returncode, len(server.bodies), server.keys) == (1, 1, {f"Bearer {KEY}"})
    assert "refused the key" in result.stderr
    assert not (out / "failures").exists()
    written = [path.read_text() for path in out.rglob("*") if path.is_file()]
    assert KEY not in "".join([result.stdout, result.stderr, *written])


@pytest.mark.ray
def test_stop_usd_caps_spending_across_roles_and_restarts(tmp_path, embedded_ray):
    out, server = tmp_path / "out", Faulty()
    dollar_a_token = {"input": 1e6, "output": 1e6}
    with server.running() as url:
        recipe = api_recipe(tmp_path, url, {"teacher.model": "t"}, tasks=10, prices=dollar_a_token)
        # The first is less than one episode costs, and the second changes nothing.
        for cap in (500, 500, 18_000):
            summary = generate(recipe, out=out, overrides={"stop.usd": cap})
            assert 0.8 * cap <= sum(server.billed) <= cap + max(server.billed)
            assert status(out).usd == sum(server.billed)
            assert not summary.complete
        # The money went on episodes that finished, not on many that were cut short.
        assert sum(usage.usd for usage in summary.usage.values()) > 0.6 * cap
        with in_process():
            assert generate(recipe, out=out).complete
    assert stored_ids(out) == each_once(10)


def blank(content, tokens):
    choice = {"finish_reason": "stop", "message": {"content": content}}
    usage = {"prompt_tokens": tokens, "completion_tokens": 0}
    return web.json_response({"choices": [choice], "usage": usage})


def test_stop_usd_holds_against_a_server_that_bills_for_null_replies(tmp_path, without_ray):
    keys, out = {"stop.usd": 3, "teacher.model": "t"}, tmp_path / "out"
    with (server := Faulty(lambda number, body: blank(None, 100))).running() as url:
        recipe = api_recipe(tmp_path, url, keys, tasks=40, prices={"input": 1000, "output": 1000})
        assert not generate(recipe, out=out).complete
    assert 2 < status(out).usd == pytest.approx(len(server.bodies) / 10)
    assert status(out).usd <= 3.1 + 1e-9


def test_server_that_goes_empty_leaves_the_run_incomplete_until_it_is_back(tmp_path, without_ray):
    out, cache = tmp_path / "out", str(tmp_path / "answers")
    with (server := Faulty(lambda n, body: blank("", 9) if n > 20 else None)).running() as url:
        recipe = api_recipe(tmp_path, url, cache=cache)
        summary = generate(recipe, out=out)
        assert (summary.complete, summary.flags) == (False, {})
        assert "empty" in next(iter(summary.why_failed))
        assert not prepare(recipe, out=tmp_path / "prepared").complete
        server.fault = lambda number, body: None
        assert generate(recipe, out=out).complete
    assert stored_ids(out) == each_once(6)


@pytest.mark.ray
def test_exhausted_quota_saves_exports_and_exits_3(tmp_path, embedded_ray):
    quota = itertools.count(60, -1)

    def fault(number, body):
        return error(429, "You exceeded your current quota") if next(quota) < 0 else None

    out = tmp_path / "out"
    with Faulty(fault).running() as url:
        recipe = api_recipe(tmp_path, url, {"cluster.episodes": 1})
        result = odqs("run", recipe, "--out", out, "--address", embedded_ray)
    assert result.returncode == 3
    assert "quota is exhausted" in result.stderr
    assert 0 < stored_ids(out).total() < 6
    assert list((out / "candidates").glob("*.parquet"))
    with Faulty().running() as url, in_process():
        generate(api_recipe(tmp_path, url), out=out)
    assert stored_ids(out) == each_once(6)
