"""The verdict, and the advice that goes with it."""

import json
import re
import shlex
from dataclasses import replace

import pytest

from odqs.core.records import Usage
from odqs.core.scores import Score
from odqs_pipelines import export
from odqs_pipelines.results.rules import Evidence, findings, verdict
from odqs_pipelines.results.summary import Reviewed, Summary
from odqs_pipelines.results.wording import number
from tests import exported
from tests.jobs import ROOT
from tests.pipelines.reporting.test_quality import (
    candidate,
    episode,
    run_of,
    sound,
    summarized,
    turn,
    wordy,
)
from tests.pipelines.reporting.test_report import audit_of, prose
from tests.stage import recipe_with, simulated_run


def rival(question, value, confidence):
    return replace(candidate(question, value), score=Score(value, value, confidence=confidence))


def leads(count, best=0.6, other=0.2, *, confidence=1.0, baseline=0.0, name="t"):
    """Episodes of one comparison each."""
    one = turn(baseline, candidate("Why?", best), rival("Who?", other, confidence))
    return [episode(f"{name}{n}", one) for n in range(count)]


def from_one_reply(episodes):
    return [replace(one, usage={"reply": Usage(requests=1)}) for one in episodes]


def summary_of(path, episodes, overrides=None):
    run = exported.run_of(path, episodes, overrides)
    return Summary.model_validate_json((run / "summary.json").read_text())


def test_the_verdict_opens_the_page_the_terminal_and_the_summary(tmp_path, capsys):
    said = str(summary_of(tmp_path, run_of(sound)).verdict)
    assert said.startswith("Train on this data. Its 200 pairs")
    assert "They have not been audited. Run `odqs audit`" in said
    page = prose((tmp_path / "report.html").read_text().partition("<body>")[2])
    assert page.replace("Next: ", "").startswith(said.replace("`", ""))
    assert json.loads((tmp_path / "summary.json").read_text())["verdict"]["answer"] == "train"
    for name in ("export", "report"):
        assert exported.command(capsys, name, tmp_path)[1].startswith(f"Verdict    {said[:40]}")


def test_a_summary_from_before_verdicts_opens():
    stored = (ROOT / "tests/fixtures/format-1/run/summary.json").read_text()
    assert Summary.model_validate_json(stored).verdict is None


@pytest.mark.parametrize(
    ("episodes", "answer", "why"),
    [
        (leads(5, other=0.6), "do_not_train", "no pairs"),
        (leads(19, confidence=0.53), "do_not_train", "under 70% in 19 of 19 pairs"),
        (leads(5), "check", "The run has only 5 pairs. Play more tasks."),
        (run_of(sound) + leads(30, confidence=0.6, name="u"), "check", "under 70% in 30 of 230"),
        (from_one_reply(run_of(sound)), "check", "200 of 200 pairs, each question got only one"),
        (run_of(wordy), "check", "have a length bias"),
    ],
)
def test_the_verdict_names_what_is_wrong(episodes, answer, why):
    found = verdict(Evidence(summarized(episodes, {"pairs.min_confidence": 0.5}), recipe_with()))
    assert found.answer == answer
    assert why in str(found)


@pytest.mark.parametrize(
    ("held", "replays", "unscored", "answer"),
    [
        (95, 100, 0, "train"),
        (95, 100, 5, "train"),
        (70, 100, 0, "check"),
        (6, 6, 0, "check"),
        (12, 12, 28, "check"),
        (52, 100, 0, "do_not_train"),
    ],
)
def test_an_audit_decides_for_pairs_from_one_reply(tmp_path, held, replays, unscored, answer):
    summary_of(tmp_path, from_one_reply(run_of(sound)))
    found = audit_of(200, held, replays).model_copy(update={"unscored": unscored})
    (tmp_path / "audit.json").write_text(found.model_dump_json())
    assert export(tmp_path).verdict.answer == answer


@pytest.fixture(scope="module")
def green():
    return summarized(run_of(sound))


def judged(summary, **changes):
    return verdict(Evidence(summary.model_copy(update=changes), recipe_with()))


@pytest.mark.parametrize(
    ("model", "accepted", "rejected", "answer", "said"),
    [
        (None, 47, 3, "train", "People accepted 47 of 50 reviewed pairs."),
        ("/hush/my/critic", 25, 25, "check", "The model critic accepted only 50%"),
        (None, 200, 200, "train", "People accepted 200 of 400 reviewed pairs."),
    ],
)
def test_a_poor_review_counts_against_the_pairs_that_it_left_unread(
    green, model, accepted, rejected, answer, said
):
    found = judged(green, reviews=[Reviewed(model=model, accepted=accepted, rejected=rejected)])
    assert (found.answer, said in found.why) == (answer, True)


@pytest.mark.parametrize(("unread", "levels"), [(10, []), (30, ["warning"]), (60, ["check"])])
def test_many_unread_attempts_get_advice(green, unread, levels):
    usage = {"usage_by_step": {"attempt": Usage(samples=100, unread=unread)}}
    found = findings(Evidence(green.model_copy(update=usage), recipe_with()))
    assert [finding.level for finding in found] == levels
    assert all("Add a judge" in finding.advice for finding in found)


@pytest.mark.parametrize(("misread", "answer"), [(2, "train"), (20, "check")])
def test_wrong_readings_are_a_fault_although_the_order_holds(green, misread, answer):
    audit = audit_of(200, 99, 100).model_copy(update={"reread": 100, "misread": misread})
    found = judged(green, audit=audit)
    assert (found.answer, "second reading" in found.why) == (answer, answer == "check")


def test_a_run_of_sft_rows_alone_is_not_ruled_out(tmp_path):
    single = [episode("t", turn(0, candidate("Why?", 0.9)))]
    found = summary_of(tmp_path, single, {"ask.candidates": 1, "pairs.sft_min_score": 0.5}).verdict
    assert (found.answer, "1 sft row and no pairs" in found.why) == ("check", True)


def test_a_few_sure_leads_among_many_are_put_down_to_luck(tmp_path):
    episodes = leads(3, confidence=0.96) + leads(60, confidence=0.55, name="u")
    found = summary_of(tmp_path, episodes).verdict
    assert found.answer == "do_not_train"
    assert "Luck alone could explain 3 of the 3 pairs" in found.why
    assert "more tasks" not in str(found)


def test_equally_good_questions_get_no_looser_rule_and_a_warning_under_one(tmp_path):
    keys = {"score.method": "adaptive", "reply.samples": 1, "pairs.must_beat_baseline": False}
    run = simulated_run(tmp_path, keys, tasks=12, spread=0, level=-3, level_sd=0)
    strict = export(run, overrides={"pairs.min_confidence": 0.99})
    assert (strict.pairs, strict.remedy) == (0, "")
    assert "--set" not in strict.warnings[0]

    loose = export(run, overrides={"pairs.min_confidence": 0.5})
    assert loose.verdict.answer == "do_not_train"
    assert f"under 70% in {loose.near_chance_pairs} of {loose.pairs}" in loose.warnings[0]


@pytest.mark.parametrize(
    ("episodes", "overrides", "options"),
    [
        (leads(9, confidence=0.92), {}, "--set pairs.min_confidence=0.8"),
        (leads(9, other=0.58), {}, "--set pairs.min_margin=0.01"),
        (leads(9, baseline=0.7), {}, "--set pairs.must_beat_baseline=false"),
    ],
)
def test_a_remedy_brings_the_pairs_that_it_promises(tmp_path, capsys, episodes, overrides, options):
    advice = summary_of(tmp_path, episodes, overrides).warnings[0]
    assert re.findall(r"with (--set pairs.*?) to add about (\d+)", advice)[0] == (options, "9")
    assert exported.command(capsys, "export", tmp_path, *shlex.split(options))[0] == 0
    assert len(exported.rows_of(tmp_path, "dpo")) == 9


@pytest.mark.parametrize(
    ("episodes", "advice"),
    [
        (leads(9, confidence=0.54), "about equally good"),
        (leads(9, other=0.58, confidence=0.54), "about equally good"),
        (leads(9, baseline=0.7, confidence=0.54), "stronger teacher"),
        (leads(9, 0.0, 0.0), "too hard"),
        (leads(9, 1.0, 1.0), "harder tasks"),
    ],
)
def test_no_rule_is_offered_that_would_bring_noise_or_nothing(tmp_path, episodes, advice):
    warnings = summary_of(tmp_path, episodes).warnings
    assert advice in warnings[0]
    assert not re.search(r"--set|score\.samples", str(warnings))


def test_pairs_near_chance_among_good_ones_can_be_left_out(tmp_path):
    episodes = leads(5) + leads(2, confidence=0.6, name="u")
    (warning,) = summary_of(tmp_path, episodes, {"pairs.min_confidence": 0}).warnings
    assert re.search("2 of 7 pairs.*min_confidence=0.7", warning)
    assert export(tmp_path, overrides={"pairs.min_confidence": 0.7}).warnings == []


def test_pairs_from_one_reply_get_one_warning_with_the_remedy(tmp_path):
    (warning,) = summary_of(tmp_path, from_one_reply(leads(3)), {"reply.samples": 1}).warnings
    assert re.search("3 of 3 pairs.*reply.samples=auto.*reply.temperature", warning)


@pytest.mark.parametrize(
    ("unit", "values", "shown"),
    [
        ("share", (0, 1e-5, 0.004, 0.5, 0.995, 0.99996, 1), "0% <0.1% 0.4% 50% 99.5% >99.9% 100%"),
        ("score", (0, 1e-5, 0.004, 0.996, 1 - 1e-16, 12), "0.00 <0.001 0.004 0.996 1.00 12.00"),
        ("change", (-0.004, -1e-9, 0.25), "-0.004 +0.00 +0.25"),
    ],
)
def test_only_none_reads_as_none_and_only_all_as_all(unit, values, shown):
    assert [number(value, unit) for value in values] == shown.split()
