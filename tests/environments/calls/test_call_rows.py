import csv
import json
from contextlib import nullcontext

import pytest

from odqs.core.errors import InputError
from odqs.core.records import Exchange
from odqs.core.tool_calls import split_calls
from odqs.tasks import Fact
from odqs_pipelines import grade, plan
from odqs_pipelines.cli.messages import plan_lines
from tests.calls import HOTEL, TOOLS, call, inputs_from, read, row, verdict, written
from tests.stage import MINIMAL

ASKED = {"role": "user", "content": "Book me a hotel."}
RESULT = {"role": "tool", "content": "Booked."}


def calling(made):
    function = made | {"arguments": json.dumps(made["arguments"])}
    return {"role": "assistant", "tool_calls": [{"type": "function", "function": function}]}


def test_each_missing_argument_is_a_fact_and_the_required_ones_are_needed(tmp_path):
    cells = row(reference=call(room="twin"), missing=["room", "nightCount"])
    environment, task = read(tmp_path, cells)
    assert task.facts == (
        Fact("room: twin", "room: Size (single, double, twin, suite)", needed=False),
        Fact("night count: 2", "night count: How long to stay"),
    )
    assert environment.stated(task)[:2] == ("city: Where to stay", "breakfast")
    assert environment.fact_reply(task.facts[:1]) == "twin"
    assert environment.fact_reply(task.facts[:1], others=1) == "room: twin"
    assert environment.fact_reply(task.facts) == "room: twin; night count: 2"


def test_a_row_may_word_its_facts_and_say_which_are_needed(tmp_path):
    cells = row(missing=["city", "nightCount"], facts=["In Oslo.", "Zwei Nächte."], needed=[1])
    environment, task = read(tmp_path, cells)
    assert [fact.needed for fact in task.facts] == [False, True]
    assert environment.fact_reply(task.facts) == "In Oslo. Zwei Nächte."


def test_a_row_with_nothing_missing_is_complete(tmp_path):
    environment, task = read(tmp_path, row())
    assert environment.known_facts(task) == ()
    assert not task.needs_asking


def test_the_student_sees_the_conversation_and_its_tools_and_nothing_of_ours(tmp_path):
    later = {"role": "user", "content": "And another."}
    messages = [ASKED, calling(call()), RESULT, {"role": "assistant", "content": "Done."}, later]
    cells = {"system": "Be brief.", "messages": messages, "tools": TOOLS, "reference": call()}
    environment, task = read(tmp_path, cells)
    dialogue = (Exchange("Where?", "Oslo"),)
    prompt = environment.ask_prompt(task, dialogue)
    said = ["Be brief.", ASKED["content"], "", "Booked.", "Done.", "And another.", "Where?", "Oslo"]
    assert [message["content"] for message in prompt] == said
    assert prompt[2]["tool_calls"][0]["function"] == call()
    assert environment.attempt_prompt(task, dialogue) == prompt
    assert task.fields["question"] == "And another."
    assert list(environment.tool_schemas(task)) == TOOLS


def test_a_csv_file_with_bare_schemas_reads_the_same(tmp_path):
    _, clean = read(tmp_path, row(missing=["city", "nightCount"], needed=[0]))
    with (path := tmp_path / "tasks.csv").open("w") as file:
        cells = [ASKED["content"], json.dumps([HOTEL]), json.dumps(call()), "city, nightCount", 0]
        csv.writer(file).writerows([["question", "tools", "reference", "missing", "needed"], cells])
    (task,) = inputs_from(path).tasks
    assert (task.fields, task.facts) == (clean.fields, clean.facts)


def test_in_strict_mode_an_argument_that_may_be_null_is_optional(tmp_path):
    properties = {name: {"type": ["string", "null"]} for name in ("room", "note")}
    properties |= {"city": {"type": "string"}, "nightCount": {"type": "integer"}}
    tools = [HOTEL | {"parameters": {"properties": properties, "required": list(properties)}}]
    reference = call(room="twin", note=None)
    environment, task = read(tmp_path, row(tools=tools, reference=reference, missing=["room"]))
    assert not task.needs_asking
    assert verdict(environment, task, call(room=None, note=None))
    assert verdict(environment, task, reference).holds is False


def test_a_row_without_tools_offers_the_one_that_its_reference_calls(tmp_path):
    environment, task = read(tmp_path, {"question": "Book it.", "reference": call()})
    (tool,) = environment.tool_schemas(task)
    assert tool["function"]["parameters"]["required"] == ["city", "nightCount"]
    assert "Oslo" not in json.dumps(tool)


@pytest.mark.parametrize("rest", [[], [RESULT, {"role": "assistant", "content": "Done."}]])
def test_in_openais_layout_the_last_calls_are_the_reference(tmp_path, rest):
    asked = {"role": "user", "content": "Two nights in Oslo."}
    cells = {"messages": [asked, calling(call()), *rest], "tools": TOOLS}
    environment, task = read(tmp_path, cells)
    assert environment.ask_prompt(task, ()) == [asked]
    assert verdict(environment, task, call())
    assert not task.logged_reply


def test_beside_a_reference_the_last_calls_are_the_logged_reply(tmp_path):
    cells = {"messages": [ASKED, calling(call(city="Rome"))], "tools": TOOLS, "reference": call()}
    environment, task = read(tmp_path, cells)
    _, (logged,) = split_calls(task.logged_reply, TOOLS)
    assert logged.parsed_arguments["city"] == "Rome"
    assert environment.ask_prompt(task, ()) == [ASKED]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"reference": None}, 'no "reference"'),
        ({"reference": "Oslo"}, "is not a call"),
        ({"reference": {"name": "book", "args": {"city": "Oslo"}}}, "is not a call"),
        ({"reference": call("cancel")}, "calls cancel, which is not among the tools"),
        ({"reference": call(nightCount="two")}, "nightCount, 'two' is not of type 'integer'"),
        ({"reference": call(city=None)}, "'city' is a required property"),
        ({"reference": call(pets=1)}, 'no argument "pets"'),
        ({"tools": [HOTEL, HOTEL]}, "the same name"),
        ({"tools": [HOTEL | {"parameters": {"type": "dict"}}]}, "no JSON Schema"),
        ({"missing": ["room"]}, '"missing" names "room"'),
        ({"missing": [0]}, "not a list of arguments' names"),
        ({"missing": ["city"], "facts": ["a", "b"]}, "one fact for each"),
        ({"missing": ["city"], "needed": [1]}, '"needed" has'),
    ],
)
def test_a_bad_row_is_refused_with_its_cause(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, row(**cells))


def test_a_user_who_writes_freely_is_refused(tmp_path):
    with pytest.raises(InputError, match="need a matcher"):
        read(tmp_path, row(), {"reply.matcher": "none"})


def test_a_dry_run_shows_the_tools_the_reference_and_the_missing_arguments(tmp_path):
    bare = {"name": "hang_up", "parameters": {"type": "object"}}
    source = written(tmp_path / "tasks.jsonl", row(tools=[HOTEL, bare], missing=["city"]))
    planned = plan(MINIMAL, overrides={"tasks.kind": "calls", "tasks.source": str(source)})
    printed = "\n".join(plan_lines(planned))
    assert f"reference  {json.dumps([call()])}\n  facts      city: Oslo" in printed
    assert 'tools      book, hang_up\n  missing    ["city"]' in printed
    assert planned.prompts["ask"][0]["content"].startswith("book(city, nightCount, room")


@pytest.mark.parametrize(("city", "is_read"), [("Oslo, Norway", True), ("Bergen", False)])
def test_call_that_ends_a_log_is_no_reference_if_it_guesses(tmp_path, city, is_read):
    made = {"id": "1", "type": "function", "function": call(city=city)}
    messages = [
        {"role": "user", "content": "Two nights in Oslo, please."},
        {"role": "assistant", "content": None, "tool_calls": [made]},
    ]
    with nullcontext() if is_read else pytest.raises(InputError, match="may be a guess"):
        assert read(tmp_path, {"messages": messages, "tools": TOOLS})


def test_grade_takes_a_call_as_an_object_or_a_message(tmp_path):
    message = {"role": "assistant", "tool_calls": [{"type": "function", "function": call()}]}
    rows = (
        row(response=response) for response in (call(), message, call(city="Rome", nightCount=1))
    )
    found = grade("calls", written(tmp_path / "rows.jsonl", *rows))
    assert [each["correct"] for each in found] == [True, True, False]
