import json
import re

import pyarrow.parquet as pq
import pytest

from odqs.core.engine import Completion
from odqs.environments.math.rows import left_out
from odqs.environments.premise.removal import removed
from odqs.judging.judge import UnreadableVerdict
from odqs_pipelines.inputs import find_recipe, read_inputs
from tests.stage import Scripted, matching, played, stored_run

CRATES = {
    "id": "crates",
    "question": "A van carries the 13 crates. Each crate weighs 25 kilos. What is the load?",
    "answer": "13 * 25 = <<13*25=325>>325 kilos\n#### 325",
}


def inputs_of(folder, *rows, **keys):
    (file := folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return read_inputs(find_recipe("when-to-ask", {"tasks.source": str(file), **keys}))


def test_row_gives_two_forms_of_one_family(tmp_path):
    inputs = inputs_of(tmp_path, CRATES)
    complete, incomplete = inputs.tasks

    assert (complete.id, incomplete.id) == ("crates/complete", "crates/incomplete")
    assert complete.fields["question"] == CRATES["question"]
    assert incomplete.fields["question"] == "A van carries the 13 crates. What is the load?"
    assert incomplete.fields["notes"] == "Each crate weighs 25 kilos."
    assert complete.family == incomplete.family
    assert [task.needs_asking for task in inputs.tasks] == [False, True]
    prompts = (inputs.environment.ask_prompt, inputs.environment.attempt_prompt)
    assert "25" not in str([prompt(incomplete, ()) for prompt in prompts])


def test_blank_facts_leave_the_premise_to_be_asked_for_and_a_family_is_kept(tmp_path):
    row = {"question": "Ida has 4 crates. Each holds 6 plums. How many plums?", "family": "ida"}
    inputs = inputs_of(tmp_path, row | {"answer": "She has 4 * 6 = 24.\n#### 24", "facts": []})
    assert [len(inputs.environment.known_facts(task)) for task in inputs.tasks] == [0, 1]
    assert {task.family for task in inputs.tasks} == {"ida"}


def test_row_with_notes_is_the_incomplete_form(tmp_path):
    row = {"question": "How many legs do they have?", "notes": "I own 3 cats.", "answer": "12"}
    complete, incomplete = (task.fields for task in inputs_of(tmp_path, row).tasks)
    assert complete["question"] == "I own 3 cats. How many legs do they have?"
    assert (incomplete["question"], incomplete["notes"]) == (row["question"], row["notes"])


@pytest.mark.parametrize(
    ("sentence", "left"),
    [
        ("He also buys 14 pens.", r"He also buys (some|a (certain )?number of) pens\."),
        ("Fourteen pens break.", r"(Some|A (certain )?number of) pens break\."),
        ("He buys $14$ pens.", r"He buys (some|a (certain )?number of) pens\."),
        ("Mr. Li pays $14 a day.", r"Mr\. Li pays a (certain|set) amount a day\."),
        ("He loses 14% of them.", r"He loses a certain percentage of them\."),
        ("Each hat costs $14.", r"Each hat costs a (certain|set) amount\."),
    ],
)
def test_number_whose_sentence_would_not_be_missed_is_made_vague(sentence, left):
    gap = removed(f"Al shops. {sentence} What is left of 50?", "36", "50 - 14 = 36")
    assert re.fullmatch(rf"Al shops\. {left} What is left of 50\?", gap.incomplete)
    assert gap.premise == sentence


@pytest.mark.parametrize(
    ("question", "solution"),
    [
        pytest.param("Al has 14 pens. What is 6 times 6?", "6 * 6 = 36", id="unused"),
        pytest.param("Al has 14 pens. Bo has fourteen. And now?", "14 + 22 = 36", id="twice"),
        pytest.param("Al shops. What is left of 50 if 14 pens go?", "50 - 14 = 36", id="final"),
        pytest.param("A box has 12 eggs, a dozen. And 3 boxes?", "12 * 3 = 36", id="implied"),
        pytest.param("Al has 14 pens. And now?", "2 * 7 = 14, so 14 + 22 = 36", id="derived"),
        pytest.param("Al has 36 pens. And Bo, with as many?", "36 * 1 = 36", id="answer"),
        pytest.param("At age 14 he plants. And now?", "14 + 22 = 36", id="no-noun"),
        pytest.param("Al has a $14 bill. And now?", "14 + 22 = 36", id="no-wording"),
    ],
)
def test_number_that_is_not_plainly_needed_stays(question, solution):
    assert removed(question, "36", solution) is None


def test_number_that_the_solution_divides_is_used():
    gap = removed("Al has 72 pens. What is half of them?", "36", "<<72/2=36>>36")
    assert gap.premise == "Al has 72 pens."


def test_premise_is_recovered_from_a_dropped_or_an_edited_sentence():
    whole = "Jo has a pie with 12 slices.  Dr. Wu eats 2. Find the rest."
    assert left_out(whole, "Jo has a pie with 12 slices. Find the rest") == "Dr. Wu eats 2."
    assert left_out(whole, whole.replace(" with 12 slices", "")) == whole[:28]
    assert not left_out(whole, whole.replace("  ", " "))


@pytest.mark.parametrize(
    ("said", "reason", "requests"),
    [("Answer: 325", "fact_not_needed", 2), ("Answer: 7", "judge_fails", 1)],
)
def test_judges_objection_skips_both_forms_and_is_sought_once(tmp_path, said, reason, requests):
    judge = Scripted(lambda r, i: said)
    episodes = played(inputs_of(tmp_path, CRATES), student=Scripted(None), judge=judge)
    assert [(e.status, e.reason) for e in episodes] == [("skipped", reason)] * 2
    assert len(judge.requests) == requests


@pytest.mark.parametrize("said", ["", Completion("First, 13 crates of", cut_off=True)])
def test_judge_that_does_not_finish_is_no_proof_that_the_fact_is_needed(tmp_path, said):
    judge = Scripted(lambda r, i: "Answer: 325" if "25 kilos" in str(r.messages) else said)
    with pytest.raises(UnreadableVerdict):
        played(inputs_of(tmp_path, CRATES), student=Scripted(None), judge=judge)


def test_check_can_be_turned_off_and_a_row_with_no_premise_is_counted(tmp_path):
    bare = {"question": "What is 2 + 2?", "answer": "4"}
    inputs = inputs_of(tmp_path, CRATES, bare, **{"tasks.options.verify": False})
    episodes = played(inputs, student=Scripted(lambda r, i: "Answer: 1"))
    assert inputs.recipe.judge is None
    assert [e.reason for e in episodes] == ["answered", "student_fails", "no_premise"]


def test_shipped_recipe_gives_pairs_for_asking_and_for_holding_back(tmp_path):
    keys = {"ask.candidates": 2, "dialogue.explore": 0, "pairs.max_answer_share": 1}
    inputs = read_inputs(find_recipe("when-to-ask", keys))
    gapped = [task.fields for task in inputs.tasks if "notes" in task.fields]
    good, dull = "Which detail is missing?", "Is it raining?"

    def solver(request, i):
        said = "\n".join(message["content"] for message in request.messages)
        if "one short question" in said:
            return (good, dull)[i]
        return next((f"Answer: {f['answer']}" for f in gapped if f["notes"] in said), "Answer: 0")

    judge = matching(lambda question, facts: 0 if facts and question == good else None, solver)
    episodes = played(inputs, student=Scripted(solver), judge=judge)
    run = stored_run(tmp_path / "run", inputs.recipe, episodes)

    pairs = [row for file in run.glob("dpo/*.parquet") for row in pq.read_table(file).to_pylist()]
    first = {(p["task_id"], p["chosen"][0]["content"]) for p in pairs if p["turn"] == 0}
    assert first == {
        (t.id, good if "notes" in t.fields else f"Answer: {t.fields['answer']}")
        for t in inputs.tasks
    }
    assert len(gapped) == len(inputs.tasks) / 2 == 12


def test_every_published_missing_premise_row_loads(shared_data):
    file = shared_data / "mip" / "gsm8k.json"
    tasks = list(read_inputs(find_recipe("when-to-ask", {"tasks.source": str(file)})).tasks)
    published = [row["insufficient_question"].strip() for row in json.loads(file.read_text())]
    gapped = [task.fields["question"] for task in tasks if "notes" in task.fields]
    # The other nine are published with the same words in both forms.
    whole = [task for task in tasks if "incomplete" not in task.fields]
    assert (len(published), len(gapped), len(whole)) == (582, 573, 9)
    assert set(gapped) <= set(published)
