"""`odqs prepare`, by rule and with a scripted teacher."""

import asyncio
import json
import re
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from benchmarks.judge import reading
from odqs import InputError
from odqs.core.engine import Completion
from odqs.core.records import Usage
from odqs.preparing import prepare_task
from odqs_pipelines import prepare
from odqs_pipelines.inputs import SHIPPED, find_recipe, read_inputs
from odqs_pipelines.jobs.prepare import sources
from tests.exported import command
from tests.stage import MINIMAL, LocalGroup, agents_of

TEACHER = {"model": "scripted", "engine": "tests.pipelines.jobs.test_prepare:Teacher"}


def crates(n):
    return {
        "id": f"t{n}",
        "question": f"Ida has 4 crates. Each crate holds {n + 10} plums. How many plums has she?",
        "answer": f"She has 4 * {n + 10} = {4 * n + 40} plums.\n#### {4 * n + 40}",
    }


class Teacher:
    """Moves a request's second sentence out, asks for it, and solves the task only with it.

    `engine_args` replace what it says at a step.
    """

    def __init__(self, setup=None, **instead):
        self.instead = setup.role.engine_args if setup else instead

    async def check(self):
        return Usage()

    def choose(self, question, topics):
        moved = next(topic for topic in topics if topic != "It is May.")
        fact = self.instead.get("match", moved)
        return topics.index(fact) if fact in topics else None

    async def sample(self, request):
        last = request.messages[-1]["content"]
        if read := reading(request.messages, self.choose):
            step, said = "read", read
        elif "\n\nMove " in last:
            first, fact, question = re.split(r"(?<=\.) ", last.split("\n\n")[-2])
            step, said = "write", f"Fact: {fact}\nRequest: {first} {question}\nExtra: It is May."
        elif "A detail is missing" in last:
            step, said = "ask", "How much is in one of them?"
        else:
            each = re.search(r"holds (\d+)", last)
            step, said = "attempt", f"Answer: {4 * int(each[1]) if each else 0}"
            if "CREATE TABLE" in str(request.messages):
                said = f"SELECT name FROM products WHERE stock < {7 if '7' in last[-200:] else 99}"
        usage = Usage(1, 10, 0, 10 * request.n, request.n)
        return [Completion(self.instead.get(step, said))] * request.n, usage


class Preparers(LocalGroup):
    @contextmanager
    def start(self, recipe, agents, address, spent):
        self.agents = agents
        yield self

    async def apply(self, function, source, slot):
        return await function(source, self.agents)


@pytest.fixture
def in_process(monkeypatch):
    group = SimpleNamespace(
        actor_group=Preparers().start,
        agents_of=lambda recipe: agents_of(recipe, Teacher(), Teacher()),
    )
    monkeypatch.setitem(sys.modules, "odqs_workers.group", group)


def recipe_of(folder, rows, kind="math", **sections):
    (source := folder / "whole.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in rows))
    return {"tasks": {"kind": kind, "source": str(source)}} | sections


def written(out):
    return [json.loads(line) for line in (out / "tasks.jsonl").read_text().splitlines()]


def as_a_run_reads(out, kind):
    keys = {"tasks.kind": kind, "tasks.source": str(out / "tasks.jsonl")}
    return read_inputs(find_recipe(MINIMAL, keys))


@pytest.mark.parametrize(
    ("instead", "reason"),
    [
        ({}, ""),
        ({"write": "I would rather not."}, "unreadable"),
        ({"write": f"Fact: Ida has 4 crates.\nRequest: {crates(0)['question']}"}, "gives_away"),
        ({"ask": "Is the answer 40?"}, "not_noticed"),
        ({"ask": "What is the answer?", "match": "None"}, "not_noticed"),
        ({"match": "It is May."}, "not_noticed"),
        ({"attempt": "Answer: 3"}, "not_solved"),
        ({"attempt": "Answer: 40"}, "not_needed"),
    ],
)
def test_teachers_draft_is_kept_only_if_it_passes_every_trial(tmp_path, instead, reason):
    keys = MINIMAL | recipe_of(tmp_path, [crates(0)], prepare={"writer": "teacher"})
    inputs = read_inputs(find_recipe(keys, {"reply.matcher": "none"}))
    ((source, _),) = sources(inputs)
    teacher = Teacher(**instead)
    made = asyncio.run(prepare_task(source, agents_of(inputs.recipe, teacher, teacher)))
    assert made.reason == reason
    assert made.needed == (() if reason else ("Each crate holds 10 plums.",))


def test_extra_fact_that_the_task_needs_is_a_moved_one(tmp_path):
    row = crates(0) | {"question": "Ida has 4 crates. They are the big ones. How many plums?"}
    keys = MINIMAL | recipe_of(tmp_path, [row], prepare={"writer": "teacher"})
    inputs = read_inputs(find_recipe(keys, {"reply.matcher": "none"}))
    ((source, _),) = sources(inputs)

    class Muddled(Teacher):
        async def sample(self, request):
            self.instead["attempt"] = f"Answer: {40 if 'are big' in str(request.messages) else 0}"
            return await super().sample(request)

    draft = "Fact: Ida has 4 crates.\nRequest: How many plums?\nExtra: They are big."
    teacher = Muddled(write=draft, match="Ida has 4 crates.")
    made = asyncio.run(prepare_task(source, agents_of(inputs.recipe, teacher, teacher)))
    assert (made.needed, made.draft.extra) == (("They are big.",), ())
    assert "They are big." in made.draft.moved


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        ({"tasks.kind": "text"}, "rules cannot prepare text tasks"),
        ({"tasks.kind": "premise"}, "premise tasks cannot be prepared"),
        ({"prepare.writer": "teacher"}, "teacher: missing"),
        ({"prepare.statements_only": True, "teacher": TEACHER}, "prepare.writer: rule"),
        ({"prepare.complete": 2}, "prepare.complete"),
    ],
)
def test_recipe_that_cannot_be_prepared_is_refused_and_nothing_is_written(tmp_path, keys, told):
    with pytest.raises(InputError, match=told):
        prepare(recipe_of(tmp_path, [crates(0)]), out=tmp_path / "out", overrides=keys)
    assert not (tmp_path / "out").exists()


def test_users_own_task_file_is_never_replaced(tmp_path):
    (tmp_path / "tasks.jsonl").write_text("mine")
    with pytest.raises(InputError, match="another --out"):
        prepare(recipe_of(tmp_path, [crates(0)]), out=tmp_path)
    assert (tmp_path / "tasks.jsonl").read_text() == "mine"


class TestWrittenTasks:
    @pytest.mark.ray
    @pytest.mark.usefixtures("embedded_ray")
    def test_teacher_makes_tasks_that_a_run_reads_and_goes_on_after_its_budget(
        self, tmp_path, caplog
    ):
        priced = TEACHER | {"prices": {"input": 0, "output": 100}}
        rows = [crates(n) | {"shop": "north"} for n in range(10)]
        recipe, out = recipe_of(tmp_path, rows, teacher=priced), tmp_path / "out"
        short = {"reply.max_tokens": 20, "attempt.max_tokens": 20, "cluster.episodes": 1}

        part = prepare(recipe, out=out, overrides=short | {"stop.usd": 0.05})
        # The cap may be passed by one request, which here costs $0.003 at most.
        assert (part.complete, 0 < part.left < 10, part.usd < 0.0531) == (False, True, True)
        with pytest.raises(InputError, match=r"prepare\.attempts was 3 and is now 5"):
            prepare(recipe, out=out, overrides=short | {"prepare.attempts": 5})
        made = prepare(recipe, out=out, overrides=short)

        assert (made.complete, made.kept_vague, made.kept_complete) == (True, 7, 3)
        # Each task takes six requests, and the one question is split once by each job.
        assert made.usage.requests == 10 * 6 + 2
        assert "not used" not in caplog.text
        for row, source in zip(written(out), rows, strict=True):
            fact = source["question"].split(". ")[1] + "."
            assert (row["id"], row["shop"]) == (source["id"], "north")
            assert [row["facts"][i] for i in row["needed"]] == [fact] * (not row["complete"])
            assert (fact in row["question"], "It is May." in row["facts"]) == (
                row["complete"],
                True,
            )
        inputs = as_a_run_reads(out, "math")
        assert (inputs.recipe.reply.matches, inputs.recipe.dialogue.may_answer) == (True, True)
        assert [len(t.facts) for t in inputs.tasks].count(2) == 7

        # Another share needs no model, and each task keeps its family, and so its split.
        families = [row["family"] for row in written(out)]
        again = prepare(recipe, out=out, overrides=short | {"prepare.complete": 1})
        assert (again.kept_complete, again.usd) == (10, made.usd)
        assert [row["family"] for row in written(out)] == families

    @pytest.mark.usefixtures("in_process")
    def test_rule_hides_a_constant_only_if_the_tests_depend_on_it(self, tmp_path):
        def function(name, says, body, test):
            prompt = f'def {name}(x):\n    """{says}"""\n'
            return {"prompt": prompt, "canonical_solution": f"    return {body}\n", "test": test}

        rows = [
            function("grow", "Add 12 to x.", "x + 12", "assert grow(1) == 13"),
            function("cap", "Limit x to 90.", "min(x, 90)", "assert cap(1) == 1"),
        ]
        recipe = recipe_of(tmp_path, rows, "code", prepare={"complete": 0})
        made = prepare(recipe, out=tmp_path / "out")

        (row,) = written(tmp_path / "out")
        assert made.why_dropped == {"no_detail": 1}
        assert row["prompt"] == 'def grow(x):\n    """Add N to x.\n    """\n'
        assert row["facts"] == ["N is 12."]
        inputs = as_a_run_reads(tmp_path / "out", "code")
        assert "13" not in str(inputs.environment.ask_prompt(next(iter(inputs.tasks)), ()))

    @pytest.mark.usefixtures("in_process")
    def test_prepared_sql_still_finds_its_database(self, tmp_path):
        shutil.copy(SHIPPED / "shop.sql", tmp_path)
        row = {
            "question": "Some products run low. Low is under 7. Which are they?",
            "database": "shop.sql",
            "reference": "SELECT name FROM products WHERE stock < 7",
        }
        recipe = recipe_of(tmp_path, [row], "sql", teacher=TEACHER)
        out = tmp_path / "far" / "away"
        assert prepare(recipe, out=out).kept_vague == 1
        inputs = as_a_run_reads(out, "sql")
        prompt = str(inputs.environment.ask_prompt(next(iter(inputs.tasks)), ()))
        assert ("CREATE TABLE products" in prompt, "under 7" in prompt) == (True, False)

    @pytest.mark.usefixtures("in_process")
    def test_conversation_keeps_all_but_its_last_message(self, tmp_path):
        earlier = [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Hello."},
            {"role": "assistant", "content": "Hello!"},
        ]
        asked = {"role": "user", "content": crates(0)["question"]}
        row = {"messages": [*earlier, asked], "reference": "40"}
        recipe = recipe_of(tmp_path, [row], "text", teacher=TEACHER)
        keys = {"tasks.options.grader": "exact"}
        assert prepare(recipe, out=tmp_path / "out", overrides=keys).kept_vague == 1
        vague = {"role": "user", "content": "Ida has 4 crates. How many plums has she?"}
        assert written(tmp_path / "out")[0]["messages"] == [*earlier, vague]

    @pytest.mark.usefixtures("in_process")
    def test_math_task_that_came_as_a_chat_keeps_its_system_message(self, tmp_path):
        said = [("system", "Be brief."), ("user", crates(0)["question"])]
        row = crates(0) | {"question": [{"role": role, "content": text} for role, text in said]}
        assert prepare(recipe_of(tmp_path, [row]), out=tmp_path / "out").kept_vague == 1
        assert as_a_run_reads(tmp_path / "out", "math").tasks[0].system == "Be brief."


@pytest.mark.ray
def test_command_tells_what_it_kept_and_dropped_with_three_examples(tmp_path, capsys, embedded_ray):
    bare = {"question": "What is 6 times 7?", "answer": 42}
    recipe = recipe_of(tmp_path, [bare, *map(crates, range(10))])
    (path := tmp_path / "job.yaml").write_text(json.dumps(recipe))
    code, said = command(capsys, "prepare", path, "--out", tmp_path / "out")

    assert code == 0
    assert "11: 7 kept vague, 3 kept complete, 1 dropped" in said
    assert "1 dropped: the answer has no worked solution" in said
    assert said.count("is now") == 3


@pytest.mark.usefixtures("in_process")
def test_statements_only_drops_the_tasks_that_would_get_a_vague_phrase(tmp_path):
    rest = "Tom has twice as many cats as Ida. How many has Tom?"
    rows = [
        {"question": f"Ida has 6 cats. {rest}", "answer": "He has 6 * 2 = 12.\n#### 12"},
        {"question": "Ida buys 4 pens at $3 each. What is due?", "answer": "4 * 3 = 12\n#### 12"},
    ]
    recipe = recipe_of(tmp_path, rows, prepare={"complete": 0})
    assert prepare(recipe, out=tmp_path / "any").kept_vague == 2
    made = prepare(recipe, out=tmp_path / "out", overrides={"prepare.statements_only": True})

    (row,) = written(tmp_path / "out")
    assert (row["question"], row["facts"]) == (rest, ["Ida has 6 cats."])
    assert made.why_dropped == {"no_statement": 1}


@pytest.mark.usefixtures("in_process")
def test_rules_need_a_worked_solution_however_it_is_spaced(tmp_path):
    question = "Ida has 6 cats. Tom has twice as many cats as Ida. How many has Tom?"
    answers = {"Ida": "6*2=12\n#### 12", "Eva": "6 * 2 = 12\n#### 12", "Mia": "12"}
    rows = [{"question": question.replace("Ida", n), "answer": a} for n, a in answers.items()]
    made = prepare(recipe_of(tmp_path, rows, prepare={"complete": 0}), out=tmp_path / "out")
    assert (made.kept_vague, made.why_dropped) == (2, {"no_solution": 1})


@pytest.mark.usefixtures("in_process")
def test_folder_of_format_3_opens_whole_and_resumes(tmp_path):
    out = shutil.copytree(Path(__file__).parents[2] / "fixtures/format-3/prepare", tmp_path / "out")
    before, recipe = (
        written(out),
        recipe_of(tmp_path, map(crates, range(4)), prepare={"complete": 0}),
    )
    with pytest.raises(InputError, match="statements_only was False and is now True"):
        prepare(recipe, out=out, overrides={"prepare.statements_only": True})
    assert prepare(recipe, out=out).complete

    # Its three tasks keep their drafts and their families, and only the fourth is prepared.
    assert written(out)[:3] == before
    assert len(written(out)) == len(pq.read_table(out / "prepared")) == 4
