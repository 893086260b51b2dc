"""Drafts: how they are read, checked by their words, and told from complete tasks."""

import asyncio
import random
from statistics import fmean

import pytest

from odqs.preparing import MOST_AUC, separation
from odqs.preparing.rewriter import REWRITERS, Draft, Dropped, MathRewriter, Source, read_draft
from odqs.tasks import Task
from odqs_pipelines.inputs import environment_of
from tests.stage import recipe_with

WHOLE = "Ida has 4 crates. Each crate holds 15 plums. How many plums has she?"
VAGUE, FACT = "Ida has 4 crates of plums. How many plums has she?", "Each crate holds 15 plums."
MATH = environment_of(recipe_with())


def checked(draft, original):
    """The draft as it is kept, or the reason to drop it."""
    try:
        return MathRewriter(MATH).checked(draft, original)
    except Dropped as dropped:
        return str(dropped)


def source_of(question, answer="60", solution=""):
    task = Task("t", "t", {"question": question, "answer": answer})
    return Source(task, {"question": question, "answer": solution})


def hide_numbers(request, answer, solution, details):
    return asyncio.run(MathRewriter(MATH).by_rule(source_of(request, answer, solution), details))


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
    with pytest.raises(Dropped, match="unreadable"):
        read_draft(text)


@pytest.mark.parametrize("kind", REWRITERS)
def test_writers_own_examples_pass_the_checks(kind):
    prompt = REWRITERS[kind](MATH).prompt(source_of(WHOLE), 1)
    *examples, _ = (message["content"] for message in prompt)
    for asked, written in zip(examples[::2], examples[1::2], strict=True):
        draft = read_draft(written)
        assert checked(draft, asked.split("\n\n")[-2]) == draft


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
    assert checked(draft, WHOLE) == reason


def test_facts_are_put_in_the_list_where_they_belong():
    muddled = Draft(VAGUE, ("Ida has 4 crates.",), (FACT, "She is 30.", "They are ripe."))
    assert checked(muddled, WHOLE) == Draft(VAGUE, (FACT,), ("They are ripe.",))


def test_fact_that_is_given_twice_in_other_words_is_kept_once():
    twice = Draft(VAGUE, (FACT, "There are 15 in a crate."))
    assert checked(twice, WHOLE) == Draft(VAGUE, (FACT,))


def test_extra_with_a_number_of_its_own_is_left_out_whatever_its_words():
    draft = Draft(VAGUE, (FACT,), ("Each basket holds 9 plums.",))
    assert checked(draft, WHOLE) == Draft(VAGUE, (FACT,))


def test_draft_in_another_language_is_checked_alike():
    whole, draft = (
        "我在柏林。运费是多少？",
        Draft("运费是多少？", ("我在柏林。",), ("我用卡付款。",)),
    )
    assert checked(draft, whole) == draft
    assert checked(Draft("运费。", draft.moved), whole) == "no_question"
    assert checked(Draft(whole, draft.moved), whole) == "gives_away"


def test_complete_form_shares_any_new_word_with_the_vague_one():
    shortened = Draft("Ida has 4 crates. How many plums has she?", (FACT,))
    assert shortened.complete(WHOLE) == WHOLE
    reworded = Draft("Ida has 4 crates with some plums. How many?", (FACT,))
    assert reworded.complete(WHOLE) == f"Ida has 4 crates with some plums. {FACT} How many?"


def test_rule_hides_only_numbers_that_the_solution_uses():
    request = "Ida is 30 years old. Ida has 4 big crates. Each crate holds 15 plums. How many?"
    draft = hide_numbers(request, "60", "She has 4 * 15 = 60 plums.", 3)
    assert set(draft.moved) <= {"Ida has 4 big crates.", FACT}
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


def test_tasks_that_a_phrase_marks_are_dropped():
    texts, is_vague = requests(marked=50)
    found = separation(texts, is_vague)
    assert found.dropped
    assert found.auc <= MOST_AUC
    assert fmean("a certain number" in texts[i] for i in found.dropped) > 0.9


def test_phrase_that_marks_every_vague_task_still_shows():
    found = separation(*requests(marked=100))
    assert (found.auc > 0.95, len(found.dropped)) == (True, 50)
