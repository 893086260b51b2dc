import asyncio
import json
from collections import Counter

import pytest

from odqs.core.errors import InputError
from odqs.environments.calls.grader import right_values
from odqs.environments.calls.rows import Goal
from tests.calls import inputs_from, read, verdict, written


def test_xlam_loads_as_it_is(tmp_path):
    parameters = {"ids": {"type": "List[int]"}, "page": {"type": "int, optional", "default": 1}}
    made = {"name": "find", "arguments": {"ids": [4, 5]}}
    tools = [{"name": "find", "description": "Find orders", "parameters": parameters}]
    cells = {
        "id": 7,
        "query": "4 and 5?",
        "tools": json.dumps(tools),
        "answers": json.dumps([made]),
    }
    environment, task = read(tmp_path, cells)
    assert environment.tool_schemas(task)[0]["function"]["parameters"] == {
        "type": "object",
        "properties": {"ids": {"type": "array"}, "page": {"type": "integer", "default": 1}},
        "required": ["ids"],
    }
    assert verdict(environment, task, made)


def test_bfcl_loads_with_its_answers_and_only_for_evaluation(tmp_path):
    properties = {"side": {"type": "float"}, "unit": {"type": "string"}}
    function = {"name": "geo.area", "parameters": {"type": "dict", "properties": properties}}
    question = [[{"role": "user", "content": "The area of a square of side 2?"}]]
    path = written(tmp_path / "set.json", {"id": "a", "question": question, "function": [function]})
    with pytest.raises(InputError, match=r"possible_answer/set\.json"):
        inputs_from(path, for_evaluation=True)
    truth = [{"geo.area": {"side": [2.0], "unit": ["m", ""]}}]
    written(tmp_path / "possible_answer" / "set.json", {"id": "a", "ground_truth": truth})
    inputs = inputs_from(path, for_evaluation=True)
    attempt = {"name": "geo.area", "arguments": {"side": 2}}
    assert verdict(inputs.environment, inputs.tasks[0], attempt)
    with pytest.raises(InputError, match="a row of BFCL"):
        inputs_from(path)


def sgd_files(folder):
    def turn(speaker, utterance, act, slot, *values):
        action = {"act": act, "slot": slot, "values": values[:1], "canonical_values": values[-1:]}
        frame = {"service": "Cabs_1", "actions": [action], "state": {"active_intent": "GetCab"}}
        return {"speaker": speaker, "utterance": utterance, "frames": [frame]}

    turns = [
        turn("USER", "I need a cab.", "INFORM_INTENT", "intent", "GetCab"),
        turn("SYSTEM", "Where to?", "REQUEST", "city"),
        turn("USER", "To LA.", "INFORM", "city", "LA", "Los Angeles"),
        turn("SYSTEM", "Anything else?", "REQ_MORE", ""),
        turn("USER", "LA, as I said.", "INFORM", "city", "LA", "Los Angeles"),
        turn("SYSTEM", "One seat to Los Angeles?", "CONFIRM", "seats", "1"),
        turn("USER", "No, to Fresno.", "INFORM", "city", "Fresno"),
    ]
    slots = [
        {"name": "city", "description": "Where to go", "is_categorical": False},
        {"name": "seats", "description": "Seats", "is_categorical": True, "possible_values": ["1"]},
    ]
    intent = {"name": "GetCab", "description": "Get a cab", "required_slots": ["city"]}
    intents = [intent | {"optional_slots": {"seats": "1"}}]
    written(
        folder / "schema.json", [{"service_name": "Cabs_1", "slots": slots, "intents": intents}]
    )
    return written(
        folder / "dialogues_001.json",
        [{"dialogue_id": "1_0", "services": ["Cabs_1"], "turns": turns}],
    )


def test_an_sgd_dialogue_gives_a_task_at_its_first_turn_or_at_every_turn(tmp_path):
    path = sgd_files(tmp_path / "train")
    assert [task.id for task in inputs_from(path).tasks] == ["train/1_0/1"]
    keys = {"tasks.options.sgd_turn": "every", "tasks.keep": ["service", "next_question"]}
    inputs = inputs_from(path, keys)
    environment, (first, second, _) = inputs.environment, sorted(inputs.tasks, key=lambda t: t.id)
    assert environment.fact_reply(first.facts) == "LA"
    assert first.kept == {"service": '"Cabs_1"', "next_question": '"Where to?"'}
    assert (first.logged_reply, second.facts, second.family) == ("", (), first.family)
    for city in ("LA", "Los Angeles"):
        assert verdict(environment, second, {"name": "GetCab", "arguments": {"city": city}})


def test_sgds_next_question_can_be_the_logged_reply(tmp_path):
    keys = {"tasks.options.sgd_turn": "every", "tasks.columns.logged_reply": "next_question"}
    tasks = inputs_from(sgd_files(tmp_path / "train"), keys).tasks
    assert [task.logged_reply for task in tasks] == ["Where to?", "Anything else?", ""]


def test_sgd_unseen_leaves_out_the_services_of_the_earlier_splits(tmp_path):
    sgd_files(tmp_path / "train")
    path, keys = sgd_files(tmp_path / "dev"), {"tasks.options.sgd_unseen": True}
    with pytest.raises(InputError, match="no tasks"):
        inputs_from(path, keys)
    written(tmp_path / "train/schema.json", [{"service_name": "Trains_1"}])
    assert len(inputs_from(path, keys).tasks) == 1
    with pytest.raises(InputError, match="no tasks"):
        inputs_from(sgd_files(tmp_path / "test"), keys, for_evaluation=True)


def test_a_balanced_sample_of_sgd_has_its_shares_and_follows_the_seed(shared_data):
    keys = {"tasks.options.sgd_balanced": True, "tasks.limit": 100}
    path = shared_data / "sgd/dev/dialogues.json.gz"
    first, second = (inputs_from(path, keys | {"seed": seed}).tasks for seed in (0, 1))
    gaps = [(sum(f.needed for f in t.facts), Goal.of(t.fields).required_count) for t in first]
    assert sum(not missing for missing, _ in gaps) == pytest.approx(40, abs=2)
    assert sum(missing == 1 < required for missing, required in gaps) == pytest.approx(30, abs=2)
    assert {task.id for task in first} != {task.id for task in second}


def test_sgds_test_set_is_only_for_evaluation(tmp_path):
    path = sgd_files(tmp_path / "test")
    assert inputs_from(path, for_evaluation=True).tasks
    with pytest.raises(InputError, match="SGD's test set"):
        inputs_from(path)


def test_a_row_with_a_sets_columns_but_not_its_shape_is_refused(tmp_path):
    path = written(
        sgd_files(tmp_path / "train"), [{"dialogue_id": 1, "services": [], "turns": [1]}]
    )
    with pytest.raises(InputError, match="columns of SGD, but not its layout"):
        inputs_from(path)


def test_sgds_dev_set_agrees_with_the_rows_of_its_questions(shared_data):
    inputs = inputs_from(shared_data / "sgd/dev/dialogues.json.gz")
    tasks = {task.id: task for task in inputs.tasks}
    assert len(tasks) > 2000
    for line in (shared_data / "sgd/questions-dev.jsonl").read_text().splitlines():
        known = json.loads(line)
        goal = Goal.of(tasks[known["id"].rpartition("/")[0] + "/1"].fields)
        said = {name: right_values(one)[0] for name, one in goal.reference[0].arguments.items()}
        assert (goal.tools, set(goal.missing)) == (known["tools"], set(known["missing"]))
        assert said.keys() == known["reference"]["arguments"].keys()
        assert all(said[name] == known["reference"]["arguments"][name] for name in goal.missing)
    # Its request is for two bathrooms, and only later does the user want one.
    assert Goal.of(tasks["dev/4_00034/1"].fields).value_in_words("number_of_baths") == "2"


def picked(value, choice):
    """One of BFCL's listed values at every depth, without the keys that are then left out."""
    if isinstance(value, list):
        return [picked(item, choice) for item in value]
    if not isinstance(value, dict):
        return value
    chosen = {key: values[choice % len(values)] for key, values in value.items() if values}
    return {key: picked(one, choice) for key, one in chosen.items() if one != ""}


def changed(value):
    match value:
        case bool():
            return not value
        case int() | float():
            return value + 1_001
        case list():
            return [*value, "walrus"]
    return "walrus"


def mutants(listed, schema):
    """Each kind of change to the first listed call, where BFCL does not list the result."""
    right = picked(listed, 0)
    yield "added", right | {"walrus": 1}
    for name in schema.properties.keys() - listed.keys():
        yield "added", right | {name: changed(schema.default_of(name))}
    for name, value in right.items():
        if changed(value) not in listed[name]:
            yield "changed", right | {name: changed(value)}
        if "" not in listed[name]:
            is_default = any(one in (None, schema.default_of(name)) for one in listed[name])
            kind = "dropped default" if is_default else "dropped"
            yield kind, {key: one for key, one in right.items() if key != name}


async def test_bfcls_listed_answers_pass_and_none_does_with_one_argument_changed(shared_data):
    folder, counts = shared_data / "bfcl", Counter()
    inputs = await asyncio.to_thread(inputs_from, folder / "BFCL_*.json", for_evaluation=True)
    lines = (line for path in folder.glob("possible_answer/*") for line in path.open())
    truths = {row["id"]: row["ground_truth"] for row in map(json.loads, lines)}
    assert len(inputs.tasks) == len(truths)
    for task in inputs.tasks:
        ((name, listed),) = truths[task.id][0].items()
        choices = range(max(map(len, listed.values()), default=1))
        cases = [("listed", picked(listed, choice)) for choice in choices]
        cases += mutants(listed, Goal.of(task.fields).offered[name.replace(".", "_")])
        for kind, arguments in cases:
            attempt = json.dumps({"name": name, "arguments": arguments})
            counts[kind, (await inputs.environment.verdict(task, attempt)).holds] += 1
    print(counts)
    assert {kind for kind, holds in counts if holds} == {"listed", "dropped default"}
    assert {holds for kind, holds in counts if kind == "listed"} == {True}
