"""Runs whose questions are all equally good, played through the real loop and scorers."""

import asyncio
import json
import re
from dataclasses import replace
from functools import cache

import pytest

from benchmarks import facts, trust
from odqs import InputError
from odqs.loading import load_recipe
from odqs.storage.folder import Folder
from odqs.storage.run import read_recipe
from odqs_pipelines import train
from odqs_pipelines.inputs import read_inputs, with_overrides
from odqs_pipelines.jobs.export import stream
from odqs_pipelines.jobs.export.selection import Selection
from odqs_pipelines.jobs.export.writer import DatasetWriter
from odqs_pipelines.results.luck import lucky_pairs
from odqs_pipelines.results.summary import Summary
from tests.exported import command
from tests.stage import MINIMAL, played, recipe_with, stored_run

ADAPTIVE, EXACT = {"score.method": "adaptive"}, {"score.method": "exact"}
NOISE = {
    "steady teacher": (ADAPTIVE, {}),
    "raced replies": (ADAPTIVE, {"luck": 3}),
    "raced exact scores": (EXACT, {"luck": 3}),
    "two replies": (EXACT | {"reply.samples": 2}, {"luck": 3}),
    "one reply": (ADAPTIVE | trust.ONE_REPLY, {}),
    "one lucky reply": (EXACT | trust.ONE_REPLY, {"luck": 3}),
}
LOOSE = {"pairs.min_margin": 0, "pairs.must_beat_baseline": False}
EXPORTS = [
    {},
    LOOSE | {"pairs.min_confidence": 0.8},
    LOOSE | {"pairs.min_confidence": 0},
    {"pairs.min_confidence": 0.7, "pairs.rule": "best_vs_worst"},
    {"pairs.min_confidence": 0, "pairs.min_margin": 0.3, "pairs.where": "confidence > 0.85"},
]


@cache
def noise(scoring):
    keys, world = NOISE[scoring]
    return asyncio.run(trust.simulate(50, keys, spread=0, **world)).episodes


def summary_under(run, rules):
    """An export's summary, without the cost of its page, its card and its other datasets."""
    folder = Folder(run)
    selection = Selection(folder, with_overrides(read_recipe(folder), rules))
    with DatasetWriter(Folder(run / "scratch"), selection.schemas) as writer:
        return stream(selection, writer, lambda _, rows: (r for r in rows if r[0] == "sft"))


def answers_while_following_advice(run, rules):
    """The verdict under these rules, and then under every export that the warnings suggest."""
    answers, waiting, seen = [], [rules], []
    while waiting:
        seen.append(rules := waiting.pop())
        summary = summary_under(run, rules)
        # A larger run of the same kind would not be short of pairs.
        assert not summary.verdict.why.startswith("The run has only"), rules
        answers.append(summary.verdict.answer)
        advice = " ".join([str(summary.verdict), *summary.warnings])
        for options in re.findall(r"(?:--set pairs\.\S+ ?)+", advice):
            changes = re.findall(r"(pairs\.\w+)=(\S+)", options)
            advised = rules | {key: json.loads(value) for key, value in changes}
            if advised not in seen + waiting:
                waiting.append(advised)
    return answers


@pytest.mark.parametrize("scoring", NOISE)
def test_no_rule_and_no_advice_turns_noise_green(tmp_path, scoring):
    run = stored_run(tmp_path, recipe_with(NOISE[scoring][0]), noise(scoring))
    by_export = [answers_while_following_advice(run, rules) for rules in EXPORTS]
    answers = set().union(*by_export)
    # Only an audit can tell one lucky reply from a good question.
    assert answers <= ({"check"} if scoring == "one lucky reply" else {"do_not_train", "check"})
    if scoring != "one lucky reply":
        assert by_export[1][0] == "do_not_train"


def test_facts_that_make_no_difference_never_turn_green(tmp_path):
    source = tmp_path / "tasks.jsonl"
    source.write_text("".join(f"{json.dumps(facts.lock(n))}\n" for n in range(80)))
    keys = {"tasks.source": str(source), "dialogue.may_answer": False, "dialogue.turns": 1}
    inputs = read_inputs(load_recipe(MINIMAL, keys | ADAPTIVE | {"select": None}))
    engine = facts.LockEngine(low=0.3, high=0.3)
    run = stored_run(
        tmp_path / "run", inputs.recipe, played(inputs, student=engine, teacher=engine)
    )
    by_export = [answers_while_following_advice(run, rules) for rules in EXPORTS]
    answers = set().union(*by_export)
    assert answers <= {"do_not_train", "check"}
    assert by_export[1][0] == "do_not_train"


def as_another_task(episode, name):
    """With prompts of its own, since a pair that repeats another is written once."""
    turns = (replace(turn, prompt=({"role": "user", "content": name},)) for turn in episode.turns)
    return replace(episode, task_id=name, task_hash=name, family=name, turns=tuple(turns))


def test_a_large_run_of_noise_is_refused_at_the_confidence_that_was_once_advised(tmp_path, capsys):
    episodes = noise("steady teacher")
    copies = [as_another_task(one, f"{n} {one.task_id}") for n in range(10) for one in episodes]
    run = stored_run(
        tmp_path / "run", recipe_with(ADAPTIVE | {"pairs.min_confidence": 0.7}), copies
    )
    summary = Summary.model_validate_json((run / "summary.json").read_text())
    assert summary.pairs > 100
    assert summary.verdict.answer == "do_not_train"
    with pytest.raises(InputError, match=r"Luck alone could explain.*--ignore-verdict"):
        train(run, out=tmp_path / "adapter")
    assert not (tmp_path / "adapter").exists()
    # With the flag, it gets as far as the adapter's folder, which is taken.
    with pytest.raises(InputError, match="and no training"):
        command(capsys, "train", run, "--out", run, "--ignore-verdict")


@pytest.mark.parametrize(
    ("keys", "world", "turns"),
    [(ADAPTIVE, {"spread": 3}, 70), (EXACT, {"spread": 2, "luck": 2}, 100)],
)
def test_real_differences_are_green_under_strict_and_loose_rules(tmp_path, keys, world, turns):
    episodes = asyncio.run(trust.simulate(turns, keys, **world)).episodes
    run = stored_run(tmp_path, recipe_with(keys), episodes)
    for rules in ({}, {"pairs.min_confidence": 0.8}):
        assert summary_under(run, rules).verdict.answer == "train"


def test_sure_pairs_do_not_vouch_for_unsure_ones():
    leads = {999: 100, 600: 900}
    assert lucky_pairs(leads, {999: 100}) < 5
    assert lucky_pairs(leads, {600: 900}) > 0.8 * 900
