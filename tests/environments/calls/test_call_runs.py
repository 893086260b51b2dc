"""Whole runs and evaluations of the demo's tasks, with a scripted student."""

import json
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace

import pytest
import yaml

from odqs import InputError
from odqs.core.engine import Completion
from odqs.core.records import ToolCall
from odqs.environments.calls.rows import in_words
from odqs.rl.respondent import Respondent
from odqs.scoring.pairs import Pairing
from odqs.storage.folder import Folder
from odqs.storage.run import read_recipe
from odqs.storage.shards import EPISODES
from odqs_pipelines.jobs.export.rows import Rows, completion_of
from odqs_pipelines.jobs.train.data import shuffled
from tests.calls import PARAMETERS, call, inputs_from, read, row, verdict, written
from tests.exported import command, load
from tests.jobs import ROOT
from tests.stage import MINIMAL, Scripted, SimulatedGroup, agents_of, matching, played, stored_run

DEMO = ROOT / "pipelines/odqs_pipelines/recipes/assistant.jsonl"
ROWS = {cells["question"]: cells for cells in map(json.loads, DEMO.read_text().splitlines())}
VAGUE = "Is there anything else?"


def calling(name, **arguments):
    return Completion("", calls=(ToolCall(name, json.dumps(arguments)),))


def by_name(question, topics):
    return next((i for i, topic in enumerate(topics) if topic.split(":")[0] in question), None)


def mixed_student(request, i):
    """It makes the right call, which may be a lucky guess, or asks well, or asks vaguely."""
    cells = ROWS[request.messages[1]["content"].partition("\n")[0]]
    said = " ".join(message["content"] for message in request.messages)
    facts = zip(cells.get("missing", ()), cells.get("facts", ()), strict=True)
    asks = [f"What is the {in_words(name)}?" for name, fact in facts if fact not in said]
    right = calling(cells["reference"]["name"], **cells["reference"]["arguments"])
    messages = [right, " ".join(asks) or VAGUE, VAGUE]
    return right if request.must_call else messages[(request.seed + i) % 3]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    inputs = inputs_from(DEMO, {"ask.candidates": 3})
    episodes = played(inputs, student=Scripted(mixed_student), teacher=matching(by_name))
    return stored_run(tmp_path_factory.mktemp("calls") / "run", inputs.recipe, episodes)


def test_a_run_gives_the_three_kinds_of_pair(run, tmp_path):
    kinds = set()
    for pair in load(run, "dpo", tmp_path)["train"]:
        sides = (pair["chosen"][0], pair["rejected"][0])
        kinds.add(
            tuple("call" if side.get("tool_calls") else side["content"][:4] for side in sides)
        )
        assert pair["tools"]
        assert pair["prompt"][1]["content"] in ROWS
    assert kinds == {("What", "call"), ("call", "Is t"), ("What", "Is t")}


def test_under_pass_at_k_a_lucky_guess_scores_nothing():
    inputs = inputs_from(
        DEMO, {"score.measure": "pass_at_k", "ask.candidates": 3, "tasks.limit": 4}
    )
    for episode in played(inputs, student=Scripted(mixed_student), teacher=matching(by_name)):
        assert (episode.static.value, episode.final.value) == (not episode.facts, 1)


@pytest.mark.model
@pytest.mark.parametrize("method", ["DPO", "SFT"])
def test_trl_takes_the_rows_unchanged(run, tiny_model, tmp_path, method):
    import trl

    from tests.checkpoints import tokenizer_like

    tokenizer = tokenizer_like("qwen2_5")
    keys = {"max_steps": 1, "per_device_train_batch_size": 1, "max_length": None, "bf16": False}
    config = getattr(trl, f"{method}Config")(str(tmp_path), use_cpu=True, report_to=[], **keys)
    rows = load(run, method.lower(), tmp_path / "cache")["train"]
    trainer = getattr(trl, f"{method}Trainer")(
        tiny_model, args=config, train_dataset=rows, processing_class=tokenizer
    )
    assert trainer.train().training_loss > 0
    columns = ["input_ids"] if method == "SFT" else ["prompt_ids", "rejected_ids"]
    texts = [
        tokenizer.decode([i for c in columns for i in one[c]]) for one in trainer.train_dataset
    ]
    assert all("<tools>" in text for text in texts)
    assert any('<tool_call>\n{"name": "book_ticket", "arguments": {"' in text for text in texts)


def test_eval_prints_the_metrics_of_the_students_own_choices(tmp_path, monkeypatch, capsys):
    right = calling("book", city="Oslo", nightCount=2)
    scripts = {
        "It asks well.": (["city"], ["What is the city?", right]),
        "It guesses.": (["city"], [right]),
        "It asks in vain.": ([], [VAGUE, right]),
        "It never calls.": ([], ["I have booked it."]),
        "It is unread.": ([], [calling("book", city="Oslo, Norway", nightCount=2)]),
    }

    def say(request, i):
        return scripts[request.messages[0]["content"]][1][len(request.messages) // 2]

    class Group(SimulatedGroup):
        def __init__(self, recipe):
            self.roles = recipe.roles
            self.agents = agents_of(recipe, Scripted(say), matching(by_name))

    monkeypatch.setattr("odqs_workers.group.actor_group", lambda r, *_, **__: nullcontext(Group(r)))
    rows = (row(question=question, missing=script[0]) for question, script in scripts.items())
    tasks = {"kind": "calls", "source": str(written(tmp_path / "tasks.jsonl", *rows))}
    (recipe := tmp_path / "recipe.yaml").write_text(yaml.safe_dump(MINIMAL | {"tasks": tasks}))
    status, printed = command(capsys, "eval", recipe, "--split", "all", "--out", tmp_path / "eval")
    assert not status
    expected = {
        "Needless asks": "0.33",
        "Missed asks": "0.50",
        "Invented values": "0.25",
        "Asks that get a needed fact": "0.50",
        "Turns to the call": "1.50",
        "Right calls": "0.50",
    }
    for name, value in expected.items():
        (line,) = (line for line in printed.splitlines() if f"| {name} " in line)
        assert f"| {value} (" in line


def test_words_beside_a_call_stay_in_its_side():
    def chatty(request, i):
        said = mixed_student(request, i)
        return said if isinstance(said, str) else Completion("On it.", calls=said.calls)

    inputs = inputs_from(DEMO, {"ask.candidates": 3, "tasks.limit": 1})
    (episode,) = played(inputs, student=Scripted(chatty), teacher=matching(by_name))
    guess = episode.turns[0].candidates[0].action
    assert (guess.text, guess.calls[0].name) == ("On it.", "book_ticket")


def test_a_student_that_never_calls_rightly_gets_the_reference_as_its_chosen_side(tmp_path):
    reference = call(city={"$any": ["Oslo", "OSL"]}, room={"$any": [None, "twin"]})
    inputs = inputs_from(written(tmp_path / "tasks.jsonl", row(reference=reference)))
    student = Scripted(lambda request, i: VAGUE)
    (episode,) = played(inputs, student=student, teacher=matching(by_name))
    (pair,) = Pairing(inputs.recipe.pairs).pairs(episode)
    assert pair.chosen.completion == 'book(city="Oslo", nightCount=2)'
    assert not any(request.must_call for request in student.requests)


@pytest.mark.parametrize(("guesses", "rejected"), [(False, []), (True, ['book(city="Rome")'])])
def test_only_a_guess_that_the_student_chose_to_make_is_rejected(tmp_path, guesses, rejected):
    path = written(tmp_path / "tasks.jsonl", row(missing=["city"]))
    inputs = inputs_from(path, {"dialogue.turns": 1, "splits": {"train": 1}})
    # The guess comes only after a first batch that already has a winner.
    said = iter(["What is the city?"] * 2 + [calling("book", city="Rome")] * guesses)
    student = Scripted(lambda request, i: next(said, "What is the city?"))
    (episode,) = played(inputs, student=student, teacher=matching(by_name))
    pairs = Pairing(inputs.recipe.pairs).pairs(episode)
    assert [pair.rejected.completion for pair in pairs] == rejected
    assert not any(request.must_call for request in student.requests)
    run = stored_run(tmp_path / "run", inputs.recipe, [episode])
    (imitated,) = load(run, "sft", tmp_path / "cache")["train"]
    assert imitated["completion"][0]["content"] == "What is the city?"


def test_a_broken_call_does_not_end_the_search_for_a_guess(tmp_path):
    path = written(tmp_path / "tasks.jsonl", row(missing=["city"]))
    inputs = inputs_from(path, {"dialogue.turns": 1})
    said = iter(["What is the city?", Completion("", calls=(ToolCall("book", '{"city'),))])
    student = Scripted(lambda request, i: next(said, calling("book", city="Rome")))
    (episode,) = played(inputs, student=student, teacher=matching(by_name))
    (pair,) = Pairing(inputs.recipe.pairs).pairs(episode)
    assert pair.rejected.completion == 'book(city="Rome")'


def test_asking_for_the_last_of_five_arguments_still_beats_a_guess(tmp_path):
    names = ["alpha", "beta", "gamma", "delta", "omega"]
    schema = {"properties": {name: {"type": "string"} for name in names}, "required": names}
    reference = {"name": "book", "arguments": dict.fromkeys(names, "x")}
    cells = row(tools=[{"name": "book", "parameters": schema}], reference=reference, missing=names)
    inputs = inputs_from(written(tmp_path / "tasks.jsonl", cells), {"dialogue.turns": 5})

    def say(request, i):
        return calling("book") if i else f"What is the {names[len(request.messages) // 2]}?"

    (episode,) = played(inputs, student=Scripted(say), teacher=matching(by_name))
    assert [pair.turn for pair in Pairing(inputs.recipe.pairs).pairs(episode)] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("guess", [Completion("{", cut_off=True), calling("Oslo", city="Oslo")])
def test_a_forced_guess_that_is_no_call_of_a_tool_gives_way_to_the_call_as_told(tmp_path, guess):
    path = written(tmp_path / "tasks.jsonl", row(missing=["city"]))
    keys = {"dialogue.turns": 1, "ask.resamples": 0, "ask.instruction": "Ask a question."}
    inputs = inputs_from(path, keys)
    asks = ["Where is the city?", "Where to?"]
    student = Scripted(lambda request, i: guess if request.must_call else asks[i % 2])
    (episode,) = played(
        inputs, student=student, teacher=matching(lambda q, topics: by_name("city", topics))
    )
    (pair,) = Pairing(inputs.recipe.pairs).pairs(episode)
    assert pair.chosen.question == asks[0], "of two equal questions, the one that names it wins"
    assert pair.rejected.completion == "book(nightCount=2)"
    assert sum(request.n for request in student.requests if request.must_call) == 1


def test_the_students_call_is_never_rejected_for_another_or_chosen_with_a_slip(tmp_path):
    inputs = inputs_from(written(tmp_path / "tasks.jsonl", row()), {"ask.resamples": 0})
    wrong = calling("book", city="Oslo", nightCount=2, room="suite"), calling("book", city="Oslo")
    said = [*wrong, VAGUE, calling("book", nightCount=2, city=" oslo"), *wrong]
    student = Scripted(lambda request, i: said[i])
    (episode,) = played(inputs, student=student, teacher=matching(by_name))
    (pair,) = Pairing(inputs.recipe.pairs).pairs(episode)
    assert pair.chosen.completion == 'book(city="Oslo", nightCount=2)'
    assert pair.rejected.completion == VAGUE


def test_the_reference_never_holds_a_value_that_the_user_has_not_told(tmp_path):
    cells = row(reference=call(room="twin"), missing=["city", "room"])
    environment, task = read(tmp_path, cells)
    assert json.loads(environment.reference(task))[0]["arguments"] == {"nightCount": 2}
    assert json.loads(environment.reference(replace(task, told=(0,)))) == [call()]
    environment, task = read(tmp_path, cells | {"needed": []})
    assert environment.reference(task) is None


def test_exact_text_makes_another_wording_wrong_and_not_unread(tmp_path):
    for is_exact, holds in [(False, None), (True, False)]:
        environment, task = read(tmp_path, row(), {"tasks.options.exact_text": is_exact})
        assert verdict(environment, task, call(city="Oslo, Norway")).holds is holds


@pytest.mark.parametrize(
    ("first", "figures"),
    [
        ("What is the city?", [1, 1]),
        ("What is the city? What is the night count?", [1, 0]),
        ("What is the night count?", [0, 0]),
        (calling("book", city="Oslo", nightCount=2), [0, 0]),
    ],
)
def test_a_hard_task_counts_only_the_first_question(tmp_path, first, figures):
    rows = row(missing=["city"]), row(question="Book.", missing=["city", "nightCount"])
    inputs = inputs_from(written(tmp_path / "tasks.jsonl", *rows), {"ask.candidates": 1})
    student = Scripted(lambda r, i: "And what is the city?" if r.messages[1:] else first)
    episodes = played(inputs, student=student, teacher=matching(by_name))
    hard = [[f.total for name, f in e.figures.items() if "Hard" in name] for e in episodes]
    assert hard == [figures, []]


@pytest.mark.parametrize("is_read", [True, False])
def test_needless_asks_are_counted_apart_where_the_tool_requires_something(tmp_path, is_read):
    free = [{"name": "book", "parameters": PARAMETERS | {"required": []}}]
    rows = row(), row(question="Book.", tools=free), row(question="Go.", missing=["city"])
    inputs = inputs_from(written(tmp_path / "tasks.jsonl", *rows), {"ask.candidates": 1})
    judge = matching(by_name) if is_read else Scripted(lambda r, i: "Hm.", reads=False)
    episodes = played(inputs, student=Scripted(lambda r, i: VAGUE), teacher=judge)
    # Where the user has no fact to give, a question needs no matching.
    assert [episode.reason == "unread" for episode in episodes] == [False, False, not is_read]
    needless = [[f.total for name, f in e.figures.items() if "Needless" in name] for e in episodes]
    assert needless == [[1, 1], [1], []]


def test_one_reading_and_one_hindsight_question_serve_all_tasks_with_one_tool(tmp_path):
    def requests_for(count):
        rows = (row(question=f"Book hotel {n}.", missing=["city"]) for n in range(count))
        keys = {"peer.model": "large", "ask.hindsight": True, "dialogue.turns": 1}
        inputs = inputs_from(written(tmp_path / "tasks.jsonl", *rows), keys)
        student = Scripted(lambda request, i: calling("book", city="Rome", nightCount=2))
        peer, judge = Scripted(lambda request, i: "What is the city?"), matching(by_name)
        episodes = played(inputs, student=student, teacher=judge, peer=peer)
        assert all(Pairing(inputs.recipe.pairs).pairs(episode) for episode in episodes)
        return len(peer.requests), len(judge.requests)

    assert requests_for(5) == requests_for(1)


def test_a_controls_sides_are_the_turns_own_messages_in_a_random_order(run):
    recipe, orders = read_recipe(Folder(run)), Counter()
    for episode in EPISODES.read(Folder(run)):
        for pair in Pairing(recipe.pairs).pairs(episode):
            turn, true = episode.turns[pair.turn], Rows(recipe).of_pair(episode, pair)
            control = shuffled(true, episode)
            messages = [completion_of(c, turn) for c in turn.candidates if c.score]
            assert control["chosen"] in messages
            assert control["rejected"] in messages
            assert control["chosen"] != control["rejected"]
            orders[pair.chosen.answers, "tool_calls" in control["chosen"][0]] += 1
    assert len(orders) == 4


def test_online_rl_refuses_these_tasks():
    with pytest.raises(InputError, match="online RL cannot offer the tools"):
        Respondent(inputs_from(DEMO).recipe, {})


def test_a_dry_run_shows_that_a_misspelt_column_left_every_task_complete(tmp_path, capsys):
    tasks = {"kind": "calls", "source": str(written(tmp_path / "t.jsonl", row(lacks=["city"])))}
    (recipe := tmp_path / "recipe.yaml").write_text(yaml.safe_dump(MINIMAL | {"tasks": tasks}))
    _, printed = command(capsys, "run", recipe, "--dry-run")
    assert printed.startswith("1 task, 1 with nothing to ask for\n")
