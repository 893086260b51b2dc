import asyncio
import re

import pytest

from odqs.environments.sql.statements import ordering_of, queries_in, schema_of
from tests.environments.sandboxed import sandboxed, task_with

PETS = """PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
-- Kept by the vet; do not edit.
CREATE TABLE pets (name TEXT, kind TEXT DEFAULT 'a;b', kg REAL);
INSERT INTO pets VALUES
('Rex', 'dog', 0.1), ('Zoë', 'cat', 0.2), ('Bo; CREATE TABLE x', 'dog', NULL);
COMMIT;"""
NAMES = "SELECT name FROM pets"
BY_KIND = f"{NAMES} ORDER BY kind"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


@pytest.fixture(scope="module")
def grade():
    grader = sandboxed("sql", seconds=1, memory_mb=128, max_rows=50)
    grader.check()
    yield lambda said, reference=NAMES: grader.verdict(
        task_with({"database": PETS, "reference": reference}), said
    )
    grader.close()


@pytest.mark.parametrize(
    ("query", "reference", "correct"),
    [
        (f"{NAMES} ORDER BY name", NAMES, True),
        (f"{NAMES} ORDER BY name", f"{NAMES} ORDER BY name DESC", False),
        ("SELECT kg AS weight, name FROM pets", "SELECT name, kg FROM pets", True),
        ("SELECT name, name FROM pets", "SELECT name, kind FROM pets", False),
        ("SELECT name, kg FROM pets", NAMES, False),
        ("SELECT DISTINCT kind FROM pets", "SELECT kind FROM pets", False),
        ("SELECT 1, 1 UNION SELECT 2, 2", "SELECT 1, 2 UNION SELECT 2, 1", False),
        ("SELECT 1, 0, 0, 0, 0, 0, 0, 0, 0", "SELECT 0, 0, 0, 0, 0, 0, 0, 0, 1", True),
        ("SELECT 0.3", "SELECT 0.1 + 0.2", True),
        ("SELECT 3.0 FROM pets LIMIT 1", "SELECT COUNT(*) FROM pets", True),
        ("SELECT 3", "SELECT COUNT(*) FROM pets", False),
        ("WITH n(i) AS (SELECT 3) SELECT i FROM n", "SELECT COUNT(*) FROM pets", False),
        ("SELECT 0.3 - (0.1 + 0.2)", "SELECT 0.3 - 0.1 - 0.2", True),
        # Two pets are dogs, and tie.
        (f"{BY_KIND}, name", f"{BY_KIND}, 1 > 2 -- a tie\n;", True),
        (f"{BY_KIND}, name DESC", BY_KIND, True),
        (f"{NAMES} ORDER BY name", BY_KIND, False),
        (f"{BY_KIND}, name", f"{BY_KIND}, name DESC", False),
        (f"{BY_KIND}, name LIMIT 2", f"{BY_KIND} LIMIT 2", True),
        (f"{BY_KIND}, name DESC LIMIT 1 OFFSET 2", f"{BY_KIND} LIMIT 1 OFFSET 1", True),
        (f"{BY_KIND} LIMIT 1", f"{BY_KIND} LIMIT 1, 1", False),
        ("SELECT '3' FROM pets LIMIT 1", "SELECT COUNT(*) FROM pets", False),
        ("SELECT 0", "SELECT NULL", False),
        ("SELECT value FROM json_each('[3]')", "SELECT 3", True),
        (f"{ENDLESS} SELECT i FROM n LIMIT 1; -- done", "SELECT 1", True),
    ],
)
async def test_rows_are_compared_as_people_expect(grade, query, reference, correct):
    assert (await grade(f"```sql\n{query}\n```", reference)).holds is correct


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("DELETE FROM pets RETURNING name", "not authorized"),
        ("PRAGMA table_info(pets)", "not authorized"),
        ("SELECT name FROM pragma_table_info('pets')", "authoriz|vtable"),
        ("ATTACH '{file}' AS other", "not authorized"),
        ("VACUUM INTO '{file}'", "authoriz"),
        ("SELECT load_extension('{file}')", "not authorized"),
        (f"{NAMES}; DROP TABLE pets", "one statement"),
        (f"{ENDLESS} SELECT i FROM n", "more than 50 rows"),
        (f"{ENDLESS} SELECT zeroblob(900000) || i FROM n ORDER BY 1", "memory"),
        ("SELECT nme FROM pets", "^no such column: nme$"),
    ],
)
async def test_query_that_does_more_than_read_is_wrong_and_harmless(grade, tmp_path, query, reason):
    verdict = await grade(f"```sql\n{query.format(file=tmp_path / 'other.db')}\n```")

    assert not verdict
    assert re.search(reason, verdict.reason)
    assert not list(tmp_path.iterdir())


async def test_result_of_the_default_greatest_size_is_compared():
    query = f"{ENDLESS} SELECT i, i / 7.0, printf('%0200d', i), x'00ff' FROM n LIMIT 10000"
    grader = sandboxed("sql")
    try:
        assert await grader.passes({"database": PETS, "reference": query}, f"```\n{query}\n```")
    finally:
        grader.close()


async def test_endless_query_is_stopped_while_the_event_loop_runs_on(grade):
    grading, ticks = asyncio.ensure_future(grade(f"{ENDLESS} SELECT COUNT(*) FROM n")), 0
    while not grading.done():
        ticks += 1
        await asyncio.sleep(0.02)

    assert not grading.result()
    assert ticks > 5
    assert await grade(f"select name from pets where {ticks}")


@pytest.mark.parametrize("reference", ["SELECT nme FROM pets", f"{NAMES} WHERE 0"])
async def test_broken_or_empty_reference_is_an_error_and_no_wrong_answer(grade, reference):
    with pytest.raises(ValueError, match="cannot grade anything"):
        await grade(NAMES, reference)


@pytest.mark.parametrize(
    "response",
    [
        NAMES,
        f"```sql\nSELECT 1\n```\nOr rather:\r\n```SQLite\r\n{NAMES}\r\n```\n```\nRex\n```",
        f"Here: ```sql\n{NAMES}",
        f"```sql\n{NAMES}\n```\n```python\nrun('SELECT kg FROM pets')\n```",
    ],
)
def test_query_is_found_in_a_block_or_alone(response):
    assert queries_in(response) == [NAMES]


@pytest.mark.parametrize(
    ("response", "correct"),
    [
        ("I do not know.", False),
        (f"I would use {NAMES}. That's all.", None),
        (f"{NAMES}\n\nIt lists the pets.", None),
        (f"```sql\n{NAMES}\n```\nor\n```sql\nSELECT kg FROM pets\n```", None),
        (f"```sql\n{NAMES}\n```\nor\n```sql\n{BY_KIND}\n```", True),
    ],
)
async def test_response_in_another_form_is_unread(grade, response, correct):
    assert (await grade(response)).holds is correct


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT * FROM ({NAMES} ORDER BY name)",
        "SELECT RANK() OVER (ORDER BY kg) FROM pets",
        f"{NAMES} WHERE name = 'order by' -- order by name",
    ],
)
def test_inner_or_quoted_order_does_not_order_the_result(query):
    assert not ordering_of(query)
    assert ordering_of(f"{query}\norder  by 1")


def test_schema_has_the_tables_and_none_of_their_rows():
    assert schema_of(PETS) == "CREATE TABLE pets (name TEXT, kind TEXT DEFAULT 'a;b', kg REAL);"
