import json
import subprocess
import sys

import pytest

from odqs import InputError
from odqs.recipe.parsing import parse_overrides
from odqs.storage.run import Status
from odqs_pipelines import grade, plan
from odqs_pipelines.terminal import printable, progress_line
from tests.exported import command
from tests.jobs import ROOT, odqs, recipe_file


@pytest.mark.parametrize(
    ("kind", "cases", "key"),
    [("math", "math", "correct"), ("math", "leak", "leaks"), ("code", "code", "correct")],
)
def test_grade_prints_each_rows_verdict_in_order(kind, cases, key, capsys):
    file = ROOT / f"tests/cases/{cases}.jsonl"
    options = ["--set", "tasks.options.seconds=2"] if kind == "code" else []
    printed = list(map(json.loads, command(capsys, "grade", kind, file, *options)[1].splitlines()))
    rows = list(map(json.loads, file.read_text().splitlines()))
    assert [p["id"] for p in printed] == [row["id"] for row in rows]
    assert all(p[key] in (None, row[key]) for p, row in zip(printed, rows, strict=True))
    assert {p[key] for p in printed} >= {True}
    assert all(p.keys() == {"id", key, "reason"} for p in printed)


def test_grade_names_the_row_with_nothing_to_grade(tmp_path):
    (file := tmp_path / "rows.csv").write_text("question,answer\nWhat is 2 + 2?,4\n")
    with pytest.raises(InputError, match=r'rows\.csv, line 2: no "response"'):
        grade("math", file)


def test_bad_recipe_exits_2_before_anything_is_written(tmp_path):
    result = odqs("run", "quickstart", "--out", tmp_path / "out", "--set", "score.k=99")
    assert (result.returncode, result.stdout) == (2, "")
    assert "score.k: 99 is above score.samples" in result.stderr
    assert not (tmp_path / "out").exists()


def test_dry_run_shows_the_prompts_and_imports_no_engine(tmp_path):
    script = (
        "import sys; sys.modules.update(ray=None, torch=None, vllm=None, transformers=None);"
        "from odqs_pipelines.cli import main; main()"
    )
    command = [sys.executable, "-c", script, "run", "tutor", "--dry-run"]
    printed = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    assert printed.startswith("24 tasks")
    assert (printed.count("2 punnets"), printed.count("Each punnet has 6")) == (5, 3)
    assert not list(tmp_path.iterdir())


def test_dry_run_shows_each_address_and_the_prompt_that_selects(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost:1234/v1")
    found = plan("tutor", overrides={"teacher.engine": "openai", "select.teacher_solves": True})
    assert "at http://localhost:1234/v1" in found.roles["teacher"]
    assert "solve" in found.prompts


@pytest.mark.parametrize("url", ["", '""', '"  "'])
def test_empty_base_url_is_refused(url):
    with pytest.raises(InputError, match=r"teacher\.base_url: empty"):
        plan("tutor", overrides=parse_overrides([f"teacher.base_url={url}"]))


@pytest.mark.parametrize("typed", ["", '""', "''"])
def test_prompt_that_is_set_to_two_quote_marks_is_empty(typed):
    assert parse_overrides([f"pairs.instruction={typed}"]) == {"pairs.instruction": ""}


def test_repeated_tasks_are_reported_and_counted_once(tmp_path, caplog):
    recipe = recipe_file(tmp_path, tasks=3)
    tasks = tmp_path / "tasks.jsonl"
    tasks.write_text(tasks.read_text() * 2)
    assert plan(recipe).tasks == 3
    assert "3 repeated task(s)" in caplog.text


def test_progress_line_has_tasks_pairs_pace_and_time_left():
    now = Status(
        tasks=2000, done=900, skipped=100, pairs=1500, tokens_per_second=812, seconds_left=600
    )
    assert progress_line(now) == "1,000/2,000 tasks, 1,500 pairs, 812 tokens/s, 10 min left"


def test_terminal_codes_in_text_are_spelt_out():
    assert printable("a\x1b[2Jb\r\u202e\nc") == "a\\x1b[2Jb\\r\\u202e\nc"
