import json
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace

import pytest

from benchmarks.simulated import ENGINE, SimulatedEngine
from odqs import InputError, OdqsError
from odqs_pipelines import generate, pilot, report, status
from odqs_pipelines.cli.messages import pilot_lines, status_lines
from odqs_pipelines.inputs import find_recipe
from odqs_pipelines.results.rules import obstacles
from odqs_workers.slots import Failed
from tests.exported import command
from tests.jobs import each_once, recipe_file, stored_ids
from tests.stage import SimulatedGroup

QUICK = {"dialogue.turns": 1, "reply.samples": 1}
SLOW = {"student.engine": f"{__name__}:Slow", "score.method": "adaptive"}


class Rambling(SimulatedEngine):
    async def sample(self, request):
        said, usage = await super().sample(request)
        return [replace(one, cut_off=True) for one in said], replace(usage, cut_off=len(said))


class Slow(Rambling):
    """It never gets to an answer."""

    async def sample(self, request):
        if "Answer:" not in request.messages[-1]["content"]:
            return await SimulatedEngine.sample(self, request)
        said, usage = await super().sample(request)
        return [replace(one, text="First,") for one in said], usage


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(
        "odqs_workers.group.actor_group", lambda recipe, *_: nullcontext(SimulatedGroup(recipe))
    )


def test_run_goes_on_from_its_pilot_and_ends_within_the_forecast(tmp_path, without_ray):
    keys = QUICK | {"teacher.prices": {"input": 1000, "output": 1000}}
    recipe, out = recipe_file(tmp_path, keys, tasks=120), tmp_path / "out"
    found = pilot(recipe, out=out, tasks=30)
    sample = stored_ids(out)

    assert (found.go, found.played, len(found.examples), sample.total()) == (True, 30, 3, 30)
    assert sample.keys() != each_once(30).keys()
    written = json.loads((out / "pilot.json").read_text())
    assert all(written[k].keys() == {"value", "low", "high"} for k in ("pairs", "seconds", "usd"))
    assert status(out).forecast.pairs == found.pairs
    assert "Whole run" in "\n".join(status_lines(status(out)))

    whole = generate(recipe, out=out)
    assert stored_ids(out) == each_once(120)
    assert found.pairs.low < whole.pairs < found.pairs.high
    assert whole.usd == pytest.approx(found.usd.value, rel=0.05)


@pytest.mark.ray
def test_command_prints_pairs_a_forecast_and_a_verdict(tmp_path, capsys, embedded_ray):
    recipe = recipe_file(tmp_path, QUICK)
    code, said = command(capsys, "pilot", recipe, "--out", tmp_path / "out", "--tasks", 10)
    assert (code, said.count("\n  chosen ")) == (0, 3)
    assert "10 of 12 tasks" in said
    assert "Go on" in said


def test_larger_sample_plays_only_what_the_smaller_lacked(tmp_path, in_process):
    recipe, out = recipe_file(tmp_path, QUICK | {"tasks.plays": 2}, tasks=50), tmp_path / "out"
    first, again, more = (pilot(recipe, out=out, tasks=n) for n in (10, 10, 20))
    assert (first.pairs, first.tasks) == (again.pairs, 100)
    assert (more.played, set(stored_ids(out).values())) == (20, {1})
    assert stored_ids(out).total() == 20


@pytest.mark.parametrize(
    ("keys", "world", "cause", "key"),
    [
        ({"select": {"student_score_below": 0.5}}, {"level": 9}, "too easy", "student_score_below"),
        ({}, {"level": 9, "spread": 0.5}, "too easy", "tasks.source"),
        ({}, {"level": -20}, "too hard", "teacher.model"),
        ({}, {"leak_rate": 0.9}, "leaks", "reply.system"),
        ({"teacher.engine": f"{__name__}:Rambling"}, {}, "cut off", "reply.max_tokens"),
        (SLOW, {}, "student is cut off", "attempt.max_tokens"),
        ({}, {"spread": 0, "level_sd": 0}, "about equally good", "ask.temperature"),
    ],
)
def test_pilot_that_fails_names_the_cause_and_the_key(
    tmp_path, in_process, keys, world, cause, key
):
    found = pilot(recipe_file(tmp_path, QUICK | keys, tasks=25, **world), out=tmp_path / "out")
    (told,) = [line for line in pilot_lines(found) if "Do not go on" in line]
    assert not found.go
    assert cause in told
    assert key in told


def test_pilot_whose_few_played_tasks_give_pairs_still_fails(tmp_path, in_process):
    file = recipe_file(tmp_path, QUICK)
    recipe, good = find_recipe(file), generate(file, out=tmp_path / "out")
    skips = {"skipped": 500, "why_skipped": Counter(student_solves=500)}
    assert obstacles(good, recipe) == []
    assert "too easy" in obstacles(good.model_copy(update=skips), recipe)[0]
    assert "Most tasks failed" in obstacles(good.model_copy(update={"failed": 50}), recipe)[0]


def test_forecast_allows_for_pairs_that_only_a_peer_can_win(tmp_path, in_process):
    peer = {"peer.model": "peer", "peer.engine": ENGINE, "ask.candidates": 1}
    found = pilot(recipe_file(tmp_path, QUICK | peer, tasks=500, spread=0), out=tmp_path / "out")
    assert found.pairs.value == 0 < found.pairs.high


def test_prices_that_are_set_after_a_pilot_count_for_its_tasks(tmp_path, in_process):
    recipe, out = recipe_file(tmp_path, QUICK), tmp_path / "out"
    free = pilot(recipe, out=out)
    priced = pilot(recipe, out=out, overrides={"teacher.prices": {"input": 1e6, "output": 1e6}})
    tokens = report(out).usage["teacher"].tokens
    assert (free.usd.value, priced.usd.value, status(out).usd) == (0, tokens, tokens)


def test_pilot_warns_as_the_finished_run_would(tmp_path, in_process):
    found = pilot(recipe_file(tmp_path, QUICK, tasks=30), out=tmp_path / "out", tasks=10)
    assert any("only one reply" in warning for warning in found.warnings)
    assert not any("incomplete" in warning for warning in found.warnings)
    assert "\n".join(pilot_lines(found)).count("\n    reply ") == 6


def fail_all_but(count, monkeypatch):
    async def failing(self, function, stint, slot, apply=SimulatedGroup.apply):
        if int(stint.context.task.id[1:]) >= count:
            return Failed("no luck")
        return await apply(self, function, stint, slot)

    monkeypatch.setattr(SimulatedGroup, "apply", failing)


def test_pilot_whose_tasks_mostly_fail_says_not_to_go_on(tmp_path, in_process, monkeypatch):
    fail_all_but(12, monkeypatch)
    found = pilot(recipe_file(tmp_path, QUICK, tasks=30), out=tmp_path / "out")
    assert not found.go
    assert "Most tasks failed: 18" in found.obstacles[0]


def test_too_few_tasks_that_came_in_give_no_forecast(tmp_path, in_process, monkeypatch):
    fail_all_but(1, monkeypatch)
    with pytest.raises(OdqsError, match=r"1 task\(s\) came in, which is too few.*no luck"):
        pilot(recipe_file(tmp_path, QUICK), out=tmp_path / "out")


def test_pilot_that_reaches_stop_pairs_is_the_whole_run(tmp_path, in_process):
    recipe = recipe_file(tmp_path, QUICK | {"stop.pairs": 5}, tasks=60)
    found = pilot(recipe, out=tmp_path / "out")
    assert found.complete
    assert found.seconds.low >= status(tmp_path / "out").seconds
    assert found.pairs.low == found.pairs.high == status(tmp_path / "out").pairs


def test_run_whose_teacher_is_mostly_cut_off_stops_early_and_keeps_its_episodes(
    tmp_path, in_process
):
    recipe = recipe_file(tmp_path, QUICK | {"teacher.engine": f"{__name__}:Rambling"}, tasks=200)
    with pytest.raises(OdqsError, match=r"cut off.*Raise reply\.max_tokens"):
        generate(recipe, out=tmp_path / "out")
    assert 20 <= stored_ids(tmp_path / "out").total() < 30


def test_sample_that_is_too_small_is_refused(tmp_path):
    with pytest.raises(InputError, match="--tasks is 3"):
        pilot(recipe_file(tmp_path), out=tmp_path / "out", tasks=3)
    assert not (tmp_path / "out").exists()
