import json
from dataclasses import replace

import pytest

from odqs.environments.calls.rows import Goal
from tests.calls import HOTEL, TOOLS, call, inputs_from, row, verdict, written

ALWAYS = {"tasks.options.vary_tools": 1}
WHOLE = call(room="twin", guests={"$any": [["Kim"], None]}, breakfast=True, card={"number": "4"})
MISSING = ["nightCount", "room", "card"]


def drawn(folder, overrides=ALWAYS, **cells):
    rows = [row(question=f"Book hotel {n}.", **cells) for n in range(60)]
    inputs = inputs_from(written(folder / "tasks.jsonl", *rows), overrides)
    return inputs.environment, list(inputs.tasks)


def schema_of(task):
    return json.loads(task.fields["tools"])[0]["function"]["parameters"]


def test_the_schema_alone_says_what_must_be_asked_for(tmp_path):
    environment, tasks = drawn(tmp_path, reference=WHOLE, missing=MISSING)
    gaps = set()
    for task in tasks:
        missing, required = Goal.of(task.fields).missing, schema_of(task)["required"]
        needed = tuple(place for place, fact in enumerate(task.facts) if fact.needed)
        assert {missing[place] for place in needed} == set(required) & set(MISSING)
        right = environment.reference(replace(task, told=needed))
        assert verdict(environment, task, right, told=needed).holds
        assert set(required) <= json.loads(right)[0]["arguments"].keys()
        assert bool(verdict(environment, task, environment.reference(task))) == (not needed)
        gaps.add(frozenset(missing[place] for place in needed))
    assert gaps == {*map(frozenset, ([], ["room"], ["nightCount"], ["room", "nightCount"]))}


def test_what_the_user_said_stays_and_what_may_be_left_out_is_never_required(tmp_path):
    _, tasks = drawn(tmp_path, reference=WHOLE, missing=MISSING)
    assert all({"city", "guests", "breakfast"} <= schema_of(t)["properties"].keys() for t in tasks)
    required = {name for task in tasks for name in schema_of(task)["required"]}
    assert required == {"city", "nightCount", "room"}


def test_each_fact_keeps_its_own_words(tmp_path):
    words = dict(zip(MISSING, ["Two nights.", "A twin room.", "Card 4."], strict=True))
    _, tasks = drawn(tmp_path, reference=WHOLE, missing=MISSING, facts=[*words.values()])
    for task in tasks:
        assert [fact.text for fact in task.facts] == [
            words[n] for n in Goal.of(task.fields).missing
        ]


def test_the_seed_decides_the_draw_and_moves_no_task_to_another_split(tmp_path):
    first, again, other = (
        drawn(tmp_path, ALWAYS | {"seed": seed}, missing=["city"])[1] for seed in (1, 1, 2)
    )
    assert first == again
    assert [task.fields for task in first] != [task.fields for task in other]
    assert [task.family for task in first] == [task.family for task in other]


def test_a_strict_tool_is_no_longer_strict(tmp_path):
    _, tasks = drawn(tmp_path, tools=[HOTEL | {"strict": True}])
    assert not any("strict" in task.fields["tools"] for task in tasks)


@pytest.mark.parametrize(
    ("overrides", "cells"),
    [
        ({}, {"missing": ["city"]}),
        (ALWAYS, {"reference": [call(), call(city="Rome")]}),
        (ALWAYS, {"facts": ["In Oslo."]}),
        (ALWAYS, {"missing": ["city"], "logged_reply": "Where to?"}),
    ],
    ids=["by default", "several calls", "facts that name no argument", "a logged reply"],
)
def test_these_tools_stay_as_they_are(tmp_path, overrides, cells):
    _, tasks = drawn(tmp_path, overrides, **cells)
    assert all(json.loads(task.fields["tools"]) == TOOLS for task in tasks)
