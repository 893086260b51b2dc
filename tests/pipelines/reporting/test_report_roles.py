"""The page and the card of runs with other measures, roles and kinds of candidate."""

import re
from dataclasses import replace

import pytest

from odqs.core.records import Answer, Ask, Candidate, Exchange, Figure, Flag
from odqs.core.scores import Score
from odqs.recipe.keys import ScoreRules
from odqs_pipelines import export
from tests.exported import card_of, rows_of
from tests.pipelines.reporting.test_quality import (
    candidate,
    episode,
    quality_of,
    run_of,
    sound,
    turn,
    warnings_of,
)
from tests.pipelines.reporting.test_report import prose, sampled
from tests.stage import recipe_with, stored_run


def answer_now(value):
    score = Score(value, value, confidence=1.0)
    return Candidate(Answer("I can answer now."), origin="rule", score=score)


def exported(path, episodes, overrides=None, **sections):
    """The summary, the page and the card."""
    run = stored_run(path, recipe_with(overrides).model_copy(update=sections), episodes)
    return export(run), (run / "report.html").read_text(), card_of(run)[1]


def game(path, episodes):
    return exported(path, episodes, teacher=None, score=ScoreRules(measure="information"))


def test_an_own_measure_with_no_teacher_speaks_of_neither_pass_at_k_nor_a_teacher(tmp_path):
    summary, page, card = game(tmp_path, run_of(sound, 3))
    for text in (prose(page), card.partition("## Recipe")[0]):
        assert "Information" in text
        assert "Pass@" not in text
        assert "teacher" not in text.replace("No teacher model replied", "").lower()
    assert "leaks" not in summary.quality.checks


@pytest.mark.parametrize(("baseline", "best", "confidence"), [(0, 0, 1), (0.7, 0.6, 0.54)])
def test_advice_for_a_run_with_no_teacher_does_not_ask_for_a_stronger_one(
    tmp_path, baseline, best, confidence
):
    rival = replace(candidate("5678", 0), score=Score(0, 0, confidence=confidence))
    played = [episode(f"t{n}", turn(baseline, candidate("1234", best), rival)) for n in range(5)]
    assert "stronger teacher" in exported(tmp_path / "with", played)[0].warnings[0]
    (no_pairs,) = game(tmp_path / "without", played)[0].warnings
    assert "Use a stronger student" in no_pairs
    assert "teacher" not in no_pairs


def test_answering_at_once_counts_towards_no_check():
    def holding_back(n):
        again = replace(answer_now(0), origin="student", score=None, flags=(Flag.DUPLICATE,))
        last = turn(0.8, answer_now(0.8), candidate("Who owns this basket of pears?", 0.6), again)
        return [*sound(n), last]

    quality = quality_of(run_of(holding_back, 200))
    assert warnings_of(quality) == []
    assert quality.checks["length"].count == 400
    assert quality.checks["template"].estimate.value < 0.05


def test_card_and_page_tell_of_holding_back_its_cost_a_peer_and_a_judge(tmp_path):
    costly = replace(candidate("Why?", 0.9), score=Score(0.9, 0.9, confidence=1.0, cost=0.2))
    peers = replace(costly, action=Ask("Who?"), origin="peer")
    keys = {"dialogue.may_answer": True, "peer.model": "friend"}
    judge = recipe_with().student.model_copy(update={"model": "critic"})
    played = [episode("t", turn(0.9, answer_now(0.9), costly, peers))]
    _, page, card = exported(tmp_path, played, keys, judge=judge)
    for fact in (
        "(the peer), `friend`",
        "The judge was `critic`",
        "0.2 is taken off",
        "side of 1 pair",
    ):
        assert fact in card
    for fact in ("peer friend, judge critic", "Scores are Pass@1, less 0.2 for a question"):
        assert fact in prose(page)
    assert [row["origin"] for row in rows_of(tmp_path, "candidates")] == ["rule", "student", "peer"]
    assert re.search("offered in every turn.*Why.*from the peer.*Who", prose(sampled(page)[0]))


def test_an_assessment_and_a_lead_in_are_shown_before_their_turn(tmp_path):
    asking = turn(
        0.3, replace(candidate("Why?", 0.9), action=Ask("Why?", lead_in="First, the layers"))
    )
    asking = replace(
        asking,
        prompt=({"role": "user", "content": "How many?"}, {"role": "assistant", "content": "So"}),
        assessment=Exchange("My attempt: 9", "Count again."),
    )
    played = [replace(episode("t", asking), static=Score(0.1, 0.1))]
    _, page, card = exported(tmp_path, played, {"dialogue.assess_after": 0})
    (shown,) = sampled(page)
    for text in ("before this turn is 0.30", "My attempt: 9Count again.", "First, the layers"):
        assert text in prose(shown)
    assert "may hold an assessment" in card
    pir = recipe_with().tasks.model_copy(update={"kind": "pir"})
    assert "middle of its reasoning" in exported(tmp_path / "pir", played, tasks=pir)[2]
    assert "middle of its reasoning" not in card


def test_outcomes_have_their_size_may_be_negative_and_stay_text(tmp_path):
    played = [
        replace(one, figures={"Found | <b>": Figure(n % 2, 2), "Reward": Figure(-0.1 * n)})
        for n, one in enumerate(run_of(sound, 12))
    ]
    summary, page, card = exported(tmp_path, played)
    reward = summary.quality.metrics[-1]
    assert reward.estimate.low < -0.55 < reward.estimate.high
    assert str(reward).endswith("n = 12 episodes")
    assert r"| Found \| \<b\> | 0.25 (95% interval" in card
    assert "Found | <b>0.25" in prose(page)


def test_the_card_gives_no_interval_from_too_few_tasks(tmp_path):
    card = exported(tmp_path, run_of(sound, 3))[2]
    assert "| Leaking replies | 0%, n = 12 replies (too few tasks for an interval) |" in card
    assert "95% interval" not in card
