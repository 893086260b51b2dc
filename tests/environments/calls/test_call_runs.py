"""Whole runs and evaluations of the demo's tasks, with a scripted student."""

import json
from contextlib import nullcontext

import pytest
import yaml

from odqs import InputError
from odqs.core.engine import Completion
from odqs.core.records import ToolCall
from odqs.environments.calls.rows import in_words
from odqs.rl.respondent import Respondent
from tests.calls import inputs_from, row, written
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
        (line,) = (line for line in printed.splitlines() if name in line)
        assert f"| {value} (" in line


def test_words_beside_a_call_stay_in_its_side():
    def chatty(request, i):
        said = mixed_student(request, i)
        return said if isinstance(said, str) else Completion("On it.", calls=said.calls)

    inputs = inputs_from(DEMO, {"ask.candidates": 3, "tasks.limit": 1})
    (episode,) = played(inputs, student=Scripted(chatty), teacher=matching(by_name))
    guess = episode.turns[0].candidates[0].action
    assert (guess.text, guess.calls[0].name) == ("On it.", "book_ticket")


def test_online_rl_refuses_these_tasks():
    with pytest.raises(InputError, match="online RL cannot offer the tools"):
        Respondent(inputs_from(DEMO).recipe, {})
