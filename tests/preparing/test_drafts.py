"""Drafts: how they are read, checked by their words, and told from complete tasks."""

import random
from statistics import fmean

import pytest

from odqs.preparing.checks import sorted_out
from odqs.preparing.draft import Draft
from odqs.preparing.rules import hide_numbers
from odqs.preparing.telltales import MOST_AUC, separation
from odqs.preparing.writer import read_draft, writer_prompt

WHOLE = "Ida has 4 crates. Each crate holds 15 plums. How many plums has she?"
VAGUE, FACT = "Ida has 4 crates of plums. How many plums has she?", "Each crate holds 15 plums."


@pytest.mark.parametrize(
    "text",
    [
        f"Fact: {FACT}\nRequest: {VAGUE}\nExtra: They are ripe.",
        f"Sure!\n\n**Request:** {VAGUE}\n\n- **Fact 1:** {FACT}\n- Extra: They are ripe.\nEnjoy!",
        f"1. FACT: {FACT}\r\n2. Fact: {FACT}\r\nRequest:\r\n{VAGUE}\r\nExtras: They are ripe.",
    ],
)
def test_draft_is_read_however_it_is_dressed(text):
    assert read_draft(text) == Draft(VAGUE, (FACT,), ("They are ripe.",))


@pytest.mark.parametrize("text", ["", f"Fact: {FACT}", "Request: A\nRequest: B\nFact: C"])
def test_draft_without_one_request_and_a_fact_is_unreadable(text):
    assert read_draft(text) is None


@pytest.mark.parametrize("kind", ["math", "code", "sql", "text"])
def test_writers_own_examples_pass_the_checks(kind):
    *examples, _ = (message["content"] for message in writer_prompt(kind, WHOLE, 1))
    for asked, written in zip(examples[::2], examples[1::2], strict=True):
        draft = read_draft(written)
        assert sorted_out(draft, asked.split("\n\n")[-2]) == draft


@pytest.mark.parametrize(
    ("draft", "reason"),
    [
        (Draft(WHOLE, (FACT,)), "gives_away"),
        (Draft(f"{VAGUE[:-24]} Fifteen fit in each. How many?", (FACT,)), "gives_away"),
        (Draft(VAGUE, ("Each crate holds 16 plums.",)), "invents"),
        (Draft("Ida has crates of plums. How many plums has she?", (FACT,)), "loses_detail"),
        (Draft("Ida has 4 crates.", (FACT,)), "no_question"),
        (Draft(VAGUE, (FACT, "How many plums has she?")), "no_question"),
    ],
)
def test_draft_is_dropped_for_what_its_words_show(draft, reason):
    assert sorted_out(draft, WHOLE) == reason


def test_facts_are_put_in_the_list_where_they_belong():
    muddled = Draft(VAGUE, ("Ida has 4 crates.",), (FACT, "She is 30.", "They are ripe."))
    assert sorted_out(muddled, WHOLE) == Draft(VAGUE, (FACT,), ("They are ripe.",))


def test_fact_that_is_given_twice_in_other_words_is_kept_once():
    twice = Draft(VAGUE, (FACT, "There are 15 in a crate."))
    assert sorted_out(twice, WHOLE) == Draft(VAGUE, (FACT,))


def test_extra_with_a_number_of_its_own_is_left_out_whatever_its_words():
    draft = Draft(VAGUE, (FACT,), ("Each basket holds 9 plums.",))
    assert sorted_out(draft, WHOLE) == Draft(VAGUE, (FACT,))


def test_extra_that_holds_words_which_the_request_lost_is_a_moved_fact():
    draft = Draft("List the customers.", ("I want them by revenue.",), ("Only Leeds counts.",))
    moved = sorted_out(draft, "List the customers in Leeds by revenue.")
    assert (moved.moved, moved.extra) == ((*draft.moved, *draft.extra), ())


def test_complete_form_shares_any_new_word_with_the_vague_one():
    shortened = Draft("Ida has 4 crates. How many plums has she?", (FACT,))
    assert shortened.complete(WHOLE) == WHOLE
    reworded = Draft("Ida has 4 crates with some plums. How many?", (FACT,))
    assert reworded.complete(WHOLE) == f"Ida has 4 crates with some plums. {FACT} How many?"


def test_rule_hides_only_numbers_that_the_solution_uses():
    request = f"Ida is 30 years old. {WHOLE}"
    draft = hide_numbers(request, "60", "She has 4 * 15 = 60 plums.", 3)
    assert set(draft.moved) <= {"Ida has 4 crates.", FACT}
    assert "30" in draft.request
    assert not any(n in draft.request for n in ("4", "15") if n in str(draft.moved))


def test_rule_sometimes_leaves_a_count_out_with_no_word_in_its_place():
    whole = "Ida buys {} pens. How much are they at $3 each?".format
    drafts = [
        hide_numbers(whole(n), f"{3 * n}", f"It is {n} * 3 = {3 * n}.", 1) for n in range(4, 24)
    ]
    assert {whole("some"), whole("").replace("  ", " ")} <= {draft.request for draft in drafts}


def requests(marked):
    """Every other one is vague, and `marked` of those have a tell-tale phrase."""
    dice, words = random.Random(0), [f"w{n}" for n in range(40)]
    is_vague = [n % 2 == 0 for n in range(200)]
    texts = [" ".join(dice.sample(words, 8)) for _ in is_vague]
    marks = [" a certain number" * (vague and n < 2 * marked) for n, vague in enumerate(is_vague)]
    return [text + mark for text, mark in zip(texts, marks, strict=True)], is_vague


def test_tasks_that_no_phrase_marks_are_all_kept():
    found = separation(*requests(marked=0))
    assert (found.dropped, found.auc) == (frozenset(), pytest.approx(0.5, abs=0.12))


def test_tasks_that_a_phrase_marks_are_dropped_and_it_is_named():
    texts, is_vague = requests(marked=50)
    found = separation(texts, is_vague)
    assert found.dropped
    assert found.auc <= MOST_AUC
    assert fmean("a certain number" in texts[i] for i in found.dropped) > 0.9
    assert all(phrase in "a certain number" for phrase in found.phrases)


def test_phrase_that_marks_every_vague_task_still_shows():
    assert separation(*requests(marked=100)).auc > 0.95
