import json
import tracemalloc

import pytest

from odqs import Column, Environment
from odqs.core.errors import InputError
from odqs.environments.math import MathEnvironment
from odqs.tasks import TaskReader, load_tasks
from odqs.tasks.reader import MAX_TASK_CHARS
from tests.stage import recipe_with


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def numbered(numbers):
    return lines(*({"question": f"q{n}", "answer": n} for n in numbers))


def answers(tasks):
    return [int(task.fields["answer"]) for task in tasks]


def test_the_hash_never_changes_and_stands_in_for_a_missing_id(load):
    [task] = load("tasks.csv", "answer,question,notes,level\n7,Zoë?,,hard\n")
    # printf %s '{"answer":"7","question":"Zo\u00eb?"}' | sha256sum
    assert task.id == task.hash == "291dd0fdd3e099335b40"


@pytest.mark.parametrize("own", [{"id": 7}, {"task_id": " 7"}, {"unique_id": 7.0}, {"ID": "7.0"}])
def test_an_id_is_text_and_no_part_of_the_hash(load, own):
    [task] = load("tasks.jsonl", lines({"question": "q1", "answer": 1, **own}))
    [bare] = load("bare.jsonl", numbered([1]))
    assert (task.id, task.hash, task.fields) == ("7", bare.hash, bare.fields)


def test_an_id_that_is_a_list_is_refused(load):
    with pytest.raises(InputError, match="line 1: the id is a list"):
        load("tasks.jsonl", lines({"id": [1], "question": "q", "answer": 1}))


def test_repeats_run_once_and_are_reported(load):
    tasks = load("t.jsonl", numbered([1, 2, 1, 2, 1, 1, 3]))
    assert answers(tasks) == [1, 2, 3]
    assert tasks.warnings == ["4 repeated task(s) will run once, such as t.jsonl, line 3"]


def test_a_repeat_under_another_id_keeps_the_first(load):
    assert [task.id for task in load("t.csv", "id,question,answer\nb,q,1\na,q,1\n")] == ["b"]


def test_one_id_on_two_tasks_is_refused_unless_ids_are_left_unread(load):
    text = "id,question,answer\n7,q,1\n7.0,r,2\n"
    with pytest.raises(InputError, match=r'^t.csv, line 3: the id "7" already names'):
        load("t.csv", text)
    assert answers(load("t.csv", text, columns={"id": ""})) == [1, 2]


def test_a_readers_error_gains_its_place_before_any_task_runs(load):
    with pytest.raises(InputError, match=r"^t.csv, line 3: the answer is unreadable"):
        load("t.csv", "question,answer\nq,1\nr,unreadable\n")


def test_a_renamed_optional_column_must_be_in_some_row(load):
    text = numbered([1]) + lines({"question": "q", "answer": 2, "hint": "h"})
    assert [t.fields["notes"] for t in load("t.jsonl", text, columns={"notes": "hint"})] == [
        "",
        "h",
    ]
    with pytest.raises(InputError, match='no row that was read has a "hnit" column'):
        load("t.jsonl", text, columns={"notes": "hnit"})


def test_a_limit_counts_distinct_tasks_and_reads_no_further(load):
    assert answers(load("t.jsonl", numbered([1, 1, 2]) + "broken", limit=2)) == [1, 2]


def test_a_sample_grows_with_its_limit_and_ignores_row_order(load):
    forward, backward = numbered(range(100)), numbered(reversed(range(100)))
    small = answers(load("t.jsonl", forward, limit=10, shuffle=True, seed=0))
    large = answers(load("t.jsonl", backward, limit=30, shuffle=True, seed=0))
    assert (len(small), len(large)) == (10, 30)
    assert small == large[:10]
    assert set(small) != set(answers(load("t.jsonl", forward, limit=10, shuffle=True, seed=1)))


def test_tasks_can_be_iterated_twice_at_once_after_their_file_is_gone(load, tmp_path):
    tasks = load("t.jsonl", numbered([1, 2]))
    (tmp_path / "t.jsonl").unlink()
    assert [answers([a, b]) for a in tasks for b in tasks] == [[1, 1], [1, 2], [2, 1], [2, 2]]


def test_a_task_is_refused_only_past_the_size_limit(load):
    def sized(size):
        return lines({"question": "x" * (size - 1), "answer": 1})

    assert len(load("t.jsonl", sized(MAX_TASK_CHARS))) == 1
    with pytest.raises(InputError, match=r"line 1: the task has 250,001 .* limit is 250,000"):
        load("t.jsonl", sized(MAX_TASK_CHARS + 1))


def test_memory_does_not_hold_the_text_of_tasks(write, tasks_in):
    name = write("t.jsonl", lines(*({"question": "x" * 20_000, "answer": n} for n in range(1000))))
    tracemalloc.start()
    try:
        count = sum(1 for _ in tasks_in(name))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert count == 1000
    assert peak < 4e6


@pytest.mark.parametrize(
    ("path", "names", "count"),
    [
        ("gsm8k/train.jsonl", ["question", "answer"], 7473),
        ("math500/test.jsonl", ["problem", "solution", "answer"], 500),
        ("humaneval/HumanEval.jsonl.gz", ["prompt", "canonical_solution", "test"], 164),
        ("mbpp/mbpp.jsonl", ["text", "code", "test_list"], 974),
        ("mbpp/sanitized-mbpp.json", ["prompt", "code", "test_list"], 427),
    ],
)
def test_public_data_sets_load_whole(shared_data, tasks_in, path, names, count):
    class WholeRow(Environment):
        columns = tuple(map(Column, names))

    assert len(tasks_in(str(shared_data / path), WholeRow)) == count


def test_loaded_tasks_are_a_sequence(tmp_path):
    (file := tmp_path / "tasks.jsonl").write_text(numbered(range(5)))
    tasks = load_tasks(TaskReader(MathEnvironment(recipe_with({"tasks.source": str(file)}))), None)
    assert answers(tasks[1:4:2]) == [1, 3]
    assert answers(reversed(tasks)) == [4, 3, 2, 1, 0]
    assert tasks.index(tasks[-1]) == 4
    with pytest.raises(IndexError):
        tasks[5]
