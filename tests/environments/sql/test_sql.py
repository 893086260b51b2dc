import asyncio
import json
import shutil
import sqlite3
from contextlib import closing, contextmanager, nullcontext

import pytest

from odqs.core.errors import InputError
from odqs.core.records import Exchange, Flag
from odqs.environments.sql import databases
from odqs.sandbox import Sandbox
from odqs_pipelines.cli.messages import plan_lines
from odqs_pipelines.inputs import find_recipe, read_inputs
from odqs_pipelines.jobs.plan import plan
from tests.examples import recipe_named
from tests.stage import Scripted, played, stored_run

SHOP = "CREATE TABLE orders (total INTEGER);\nINSERT INTO orders VALUES (90), (300), (777);\n"
BIG = "SELECT COUNT(*) FROM orders WHERE total >= 240"
ROW = {"question": "How many orders are big?", "database": "shop.sql", "reference": BIG}


def sqlite_file(path, script=SHOP):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def source_of(folder, *rows):
    folder.mkdir(exist_ok=True)
    if not (folder / "shop.sql").exists():
        (folder / "shop.sql").write_text(SHOP)
        sqlite_file(folder / "shop.db")
    (file := folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return {"tasks.source": str(file)}


def inputs_of(folder, *rows, recipe="sql", **keys):
    return read_inputs(find_recipe(recipe_named(recipe), source_of(folder, *rows) | keys))


def is_correct(inputs, task, query):
    return asyncio.run(inputs.environment.verdict(task, f"```sql\n{query}\n```")).holds


@pytest.mark.parametrize("database", [SHOP, "shop.sql", "./shop.db"])
def test_script_and_files_are_shown_and_graded_alike(tmp_path, database):
    inputs = inputs_of(tmp_path, ROW | {"database": database})
    (task,) = inputs.tasks

    assert task.fields["request"] == ROW["question"]
    assert task.fields["question"].endswith("database:\nCREATE TABLE orders (total INTEGER);")
    assert is_correct(inputs, task, "SELECT COUNT(*) FROM orders WHERE total > 100")
    assert not is_correct(inputs, task, "SELECT COUNT(*) FROM orders")


def test_each_task_is_graded_on_its_own_file_which_stays_as_it_is(tmp_path):
    sqlite_file(tmp_path / "a b#" / "more.db", f"{SHOP}INSERT INTO orders VALUES (500);")
    rows = [ROW | {"database": name} for name in ("shop.db", "a b#\\more.db")]
    inputs = inputs_of(tmp_path, *rows)
    three = "SELECT 3 FROM orders LIMIT 1"
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}

    assert [is_correct(inputs, task, three) for task in inputs.tasks] == [False, True]
    assert not any(is_correct(inputs, task, "DELETE FROM orders") for task in inputs.tasks)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_hash_follows_the_content_and_not_the_folder(tmp_path):
    (task,) = inputs_of(tmp_path / "here", ROW).tasks
    shutil.move(tmp_path / "here", moved := tmp_path / "there")
    (moved / "shop.sql").write_text(f"\ufeff{SHOP}", newline="\r\n")
    assert list(inputs_of(moved, ROW).tasks) == [task]
    assert "777" not in str(task.fields.values()).replace(task.fields["database_hash"], "")

    (moved / "shop.sql").write_text(SHOP.replace("90", "95"))
    changed = inputs_of(moved, ROW)
    assert next(iter(changed.tasks)).hash != task.hash
    with pytest.raises(InputError, match="Every worker needs the same file"):
        is_correct(changed, task, BIG)


LEDGER = """CREATE TABLE orders (total, padding);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 2000)
INSERT INTO orders SELECT 1, zeroblob(500) FROM n;"""
TOTAL = "SELECT 2000 FROM sqlite_master LIMIT 1"
SUM = ROW | {"database": "ledger.db", "reference": "SELECT SUM(total) FROM orders"}


@contextmanager
def half_written(path, mode="DELETE"):
    """A transaction that is larger than its cache, so that part of it is on disk."""
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(
            f"PRAGMA journal_mode = {mode}; PRAGMA cache_size = 20;"
            "BEGIN; UPDATE orders SET total = 2;"
        )
        yield


@pytest.mark.parametrize("mode", ["DELETE", "MEMORY", "WAL"])
def test_database_is_not_read_in_the_middle_of_a_transaction(tmp_path, monkeypatch, mode):
    monkeypatch.setattr(databases, "_LOCK_SECONDS", 0)
    sqlite_file(tmp_path / "ledger.db", f"PRAGMA journal_mode = {mode}; {LEDGER}")
    inputs = inputs_of(tmp_path, SUM)
    assert not list(tmp_path.glob("ledger.db-*"))

    with half_written(tmp_path / "ledger.db", mode):
        with pytest.raises(InputError, match=r"is writing to|still in ledger.db-wal"):
            inputs_of(tmp_path, SUM)
        with pytest.raises(InputError, match=r"is writing to|still in ledger.db-wal"):
            is_correct(inputs, *inputs.tasks, TOTAL)
    assert is_correct(inputs, *inputs.tasks, TOTAL)


def test_copy_that_was_made_during_a_transaction_is_refused(tmp_path):
    sqlite_file(tmp_path / "live" / "ledger.db", LEDGER)
    with half_written(tmp_path / "live" / "ledger.db"):
        shutil.copytree(tmp_path / "live", tmp_path / "copy")
    with pytest.raises(InputError, match="unfinished transaction"):
        inputs_of(tmp_path / "copy", SUM)


def test_query_that_overlaps_a_transaction_gets_no_verdict_to_keep(tmp_path, monkeypatch):
    sqlite_file(tmp_path / "ledger.db", LEDGER)
    inputs, run = inputs_of(tmp_path, SUM), Sandbox.run
    assert not is_correct(inputs, *inputs.tasks, "SELECT 1")

    async def run_beside_a_writer(sandbox, job):
        with half_written(tmp_path / "ledger.db") if "SELECT 2000" in job.tests else nullcontext():
            return await run(sandbox, job)

    with monkeypatch.context() as patch:
        patch.setattr(Sandbox, "run", run_beside_a_writer)
        with pytest.raises(InputError, match="written to while a query ran"):
            is_correct(inputs, *inputs.tasks, TOTAL)
    assert is_correct(inputs, *inputs.tasks, TOTAL)


def test_fact_makes_a_pair_and_no_dataset_holds_a_local_path(tmp_path):
    def student(request, i):
        said = request.messages[-1]["content"]
        if "ask me one short question" in said:
            return ("What is big?", "Which day is it?")[i % 2]
        return BIG if "240" in said else "SELECT 9"

    row = ROW | {"database": "shop.db", "facts": ["Big is 240 or more."]}
    inputs = inputs_of(tmp_path, row, **{"reply.matcher": f"{__name__}:match"})
    (episode,) = played(inputs, student=Scripted(student))
    run = stored_run(tmp_path / "run", inputs.recipe, [episode])

    turn = episode.turns[0]
    assert turn.candidates[turn.best].exchanges[0].reply == "Big is 240 or more."
    assert str(tmp_path) not in str(episode) + (run / "README.md").read_text()


def match(question, facts):
    return 0 if "big" in question else None


async def test_correct_query_in_a_reply_or_a_question_is_caught(tmp_path):
    inputs = inputs_of(tmp_path, ROW)
    (task,), environment = inputs.tasks, inputs.environment

    assert await environment.leaks(task, (), Exchange("How?", f"Run `{BIG}`."))
    assert not await environment.leaks(task, (), Exchange("How?", "Big is 240 or more."))
    assert await environment.question_flag(task, (), f"Is it `{BIG}`?") == Flag.STATES_ANSWER
    assert not await environment.question_flag(task, (), "Should the query count returns?")


@pytest.mark.parametrize(
    ("database", "error"),
    [
        ("other.db", "no such file as .*other.db"),
        ("other", "no such file as .*database/other/other.sqlite"),
        ("C:/data/shop.db", "no such file as"),
        ("/no/such/shop.db", "no such file as"),
        ("INSERT INTO orders VALUES (1);", "creates no table"),
        ("tasks.jsonl", "has no table"),
        ("cut.db", "is damaged"),
        ("open.db", "still in open.db-wal"),
        ("large.sql", "the limit is 10,000,000"),
    ],
)
def test_bad_database_is_named_with_its_fault(tmp_path, database, error):
    (tmp_path / "cut.db").write_bytes(b"SQLite format 3\0" + b"x" * 200)
    sqlite_file(tmp_path / "open.db")
    (tmp_path / "open.db-wal").write_text("changes")
    with (tmp_path / "large.sql").open("w") as file:
        file.truncate(databases.MAX_SCRIPT_BYTES + 1)
    with pytest.raises(InputError, match=f"line 1: .*{error}"):
        inputs_of(tmp_path, ROW | {"database": database})


@pytest.mark.parametrize("database", ["shop.sql", "shop.db"])
def test_dry_run_names_references_that_an_empty_filter_matches(tmp_path, database):
    references = {
        "fine": BIG,
        "broken": "SELECT cost FROM orders",
        "rows": "SELECT total FROM orders WHERE total < 0",
        "count": "SELECT COUNT(*) FROM orders WHERE total < 0",
        "sum": "SELECT SUM(total) FROM orders WHERE total < 0",
        "share": "SELECT AVG(total < 0) FROM orders",
        "word": "SELECT IIF(COUNT(*), 'yes', 'no') FROM orders WHERE total < 0",
        "constant": "SELECT 4",
    }
    rows = [ROW | {"id": i, "reference": r, "database": database} for i, r in references.items()]
    planned = plan("sql", overrides=source_of(tmp_path, *rows))

    assert planned.skipped == {"reference_fails": ["broken"], "empty_reference": [*references][2:]}
    printed = "\n".join(plan_lines(planned))
    assert "Checked 8 references: 7 would be skipped" in printed
    assert "rows, count, sum, share, word, ..." in printed


def test_dry_run_stops_checking_when_its_time_is_up(tmp_path, monkeypatch):
    monkeypatch.setattr("odqs_pipelines.jobs.plan._SCREENING_SECONDS", 0.5)
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT MAX(i) FROM n"
    planned = plan("sql", overrides=source_of(tmp_path, ROW, ROW | {"reference": endless}))
    assert planned.screened < planned.tasks
    assert not planned.skipped


def test_shipped_tasks_are_complete_and_none_is_skipped():
    inputs = read_inputs(find_recipe("sql"))
    assert inputs.recipe.dialogue.may_answer
    assert [asyncio.run(inputs.environment.defect(task)) for task in inputs.tasks] == [None] * 12
    assert not any(task.needs_asking for task in inputs.tasks)


def test_spider_loads_as_it_is(tmp_path):
    latin = "INSERT INTO orders VALUES (CAST(x'e9' AS TEXT));"
    sqlite_file(tmp_path / "database/store/store.sqlite", SHOP + latin)
    query = "SELECT total FROM orders"
    row = {"db_id": "store", "question": "Totals?", "query": query, "sql": {"from": {}}}
    inputs = inputs_of(tmp_path, row | {"query_toks": ["SELECT"], "question_toks": ["Totals"]})
    assert is_correct(inputs, *inputs.tasks, query)


def test_birds_evidence_is_what_the_user_knows(tmp_path):
    sqlite_file(tmp_path / "dev_databases/store/store.sqlite")
    row = {"question_id": 0, "db_id": "store", "question": "How many?", "SQL": BIG}
    rows = row | {"evidence": "big refers to total >= 240; orders are sales;"}
    inputs = inputs_of(tmp_path, rows, row | {"question_id": 1, "evidence": ""})
    facts = {t.id: [f.text for f in inputs.environment.known_facts(t)] for t in inputs.tasks}
    assert facts == {"0": ["big refers to total >= 240", "orders are sales"], "1": []}


def test_sharded_database_row_loads_as_it_is(tmp_path):
    sqlite_file(tmp_path / "spider/databases/store/store.sqlite")
    row = {"task": "database", "db_id": "store", "reference_sql": BIG, "schema_sql": "..."}
    (task,) = inputs_of(tmp_path, row | {"shards": [{"shard": "Count"}, {"shard": "big"}]}).tasks
    assert (task.fields["request"], task.fields["notes"]) == ("Count", "big")


def test_blockers_take_a_path_and_keep_the_fields_of_a_script(tmp_path):
    rows = [ROW | {"database": database, "blockers": []} for database in (SHOP, "shop.db")]
    inputs = inputs_of(tmp_path, *rows, recipe="blockers-sql")
    script, file = inputs.tasks
    assert script.fields.keys() == {"question", "database", "reference"}
    assert is_correct(inputs, file, BIG)
