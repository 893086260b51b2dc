"""Kept columns, each side's reply, and the row filter."""

import json
import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from odqs import InputError
from odqs.core.records import Flag
from odqs.recipe.checks import OURS
from odqs.storage.folder import Folder
from odqs_pipelines import export, merge, prepare, prompts, report, train
from odqs_pipelines.inputs import find_recipe, read_inputs
from odqs_pipelines.jobs.export.decisions import recipe_as_exported
from odqs_pipelines.jobs.export.schemas import ORIGINS, REPLIES, SCHEMAS
from odqs_pipelines.jobs.export.selection import with_filter
from odqs_pipelines.jobs.train.data import write_data
from odqs_pipelines.results.metrics import MAX_VALUES
from tests.exported import (
    CONFIGS,
    asked,
    command,
    episode_of,
    episodes_of,
    files_of,
    rows_of,
    run_of,
    tasks_in,
    turn_of,
)
from tests.pipelines.jobs.test_prepare import in_process  # noqa: F401
from tests.stage import MINIMAL

TICKETS = {
    "a": {"product": "router", "priority": 1, "tags": ["urgent"]},
    "b": {"product": "router", "priority": None, "tags": []},
    "c": {"product": "phone", "priority": 3},
}
ONE_SPLIT = {"splits": {"train": 1}}


@pytest.fixture
def run(tmp_path):
    episodes = [
        replace(episode_of(name), kept={key: json.dumps(cell) for key, cell in cells.items()})
        for name, cells in TICKETS.items()
    ]
    return run_of(tmp_path / "run", episodes, {"tasks.keep": list(TICKETS["a"]), **ONE_SPLIT})


def test_every_column_of_ours_is_reserved():
    named = [*(schema.names for schema in SCHEMAS.values()), *ORIGINS.values(), REPLIES]
    assert {name for names in named for name in names} == OURS


@pytest.mark.parametrize("config", CONFIGS)
def test_every_dataset_gets_the_kept_columns(run, config):
    found = {r["task_id"]: {name: r[name] for name in TICKETS["a"]} for r in rows_of(run, config)}
    assert found == TICKETS | {"c": TICKETS["c"] | {"tags": None}}


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["7", "null"], pa.int64(), [7, None]),
        (["7", "1.50"], pa.float64(), [7.0, 1.5]),
        (["true", "false"], pa.bool_(), [True, False]),
        (["1.10", '"1.2.3"'], pa.string(), ["1.10", "1.2.3"]),
        (["7", "9" * 20], pa.string(), ["7", "9" * 20]),
        (['{"a": 1}', "[1]"], pa.string(), ['{"a": 1}', "[1]"]),
        (["null", "null"], pa.string(), [None, None]),
    ],
)
def test_kept_column_has_the_narrowest_type_that_holds_it(tmp_path, cells, kind, values):
    episodes = [replace(episode_of(str(n)), kept={"own": cell}) for n, cell in enumerate(cells)]
    run = run_of(tmp_path, episodes, {"tasks.keep": ["own"], **ONE_SPLIT})
    column = pq.read_table(run / "sft")["own"]
    assert (column.type, column.to_pylist()) == (kind, values)


def test_pairs_carry_their_replies_on_request_but_never_a_leak(tmp_path):
    leaked = asked("What is it?", 0, flags=(Flag.LEAK,), reply="8675309", leak="the answer")
    turn = turn_of(asked("How many?", 20, reply="Three."), asked("Why?", 0, reply="So."), leaked)
    run = run_of(tmp_path, [episode_of("t", turn)])
    assert list(rows_of(run, "dpo")[0]) == SCHEMAS["dpo"].names

    export(run, overrides={"pairs.replies": True})
    replies = [(row["reply_chosen"], row["reply_rejected"]) for row in rows_of(run, "dpo")]
    assert replies == [("Three.", "So."), ("Three.", None)]


@pytest.mark.parametrize(
    ("where", "tasks"),
    [
        ("product == 'router'", "ab"),
        ("priority > 2", "c"),
        ("priority * 2 < 4 or product.startswith('p')", "ac"),
        ("priority is none", "b"),
        ("priority != none", "ac"),
        ("'urgent' not in tags", "bc"),
        ("task_id in ['a', 'c'] and product != 'phone' and turn == 0", "a"),
    ],
)
def test_clause_on_a_task_holds_for_every_dataset(run, where, tasks):
    summary = export(run, where=where)
    assert [tasks_in(run, config) for config in CONFIGS] == [set(tasks)] * len(CONFIGS)
    assert (summary.pairs, summary.why_skipped["filtered"]) == (2 * len(tasks), 3 - len(tasks))


def test_clause_on_a_pair_takes_its_other_rows_with_it(run):
    summary = export(run, where="product == 'router' and (score_rejected > 0 and priority == 1)")
    assert (summary.pairs, summary.why_no_pair["filtered"]) == (1, 1)
    assert [len(rows_of(run, config)) for config in CONFIGS] == [1, 1, 2, 3]


def test_filter_comes_before_the_cap(run):
    export(run, overrides={"pairs.max_per_task": 1}, where="score_rejected > 0")
    assert [row["score_rejected"] > 0 for row in rows_of(run, "dpo")] == [True] * 3


def test_clause_on_another_dataset_leaves_the_pairs(run):
    export(run, where="label and not followed")
    assert [len(rows_of(run, config)) for config in CONFIGS] == [6, 3, 3, 6]


def test_later_jobs_keep_to_the_filter_and_narrow_it(run, tmp_path, capsys):
    assert command(capsys, "export", run, "--where", "product == 'router' or priority == 9")[0] == 0
    assert report(run).pairs == 4

    recipe = with_filter(recipe_as_exported(Folder(run)), "priority is not none")
    write_data(Folder(run), recipe, Folder(tmp_path / "data"))
    trained = pq.read_table(tmp_path / "data/dpo")
    assert set(trained["task_id"].to_pylist()) == {"a"}
    assert "product" not in trained.column_names


@pytest.mark.parametrize(
    ("where", "told"),
    [
        ("product = 'router'", "cannot read .* as in Python"),
        ("priority > 1 AND turn == 0", "cannot read"),
        ("", "cannot read"),
        ("turn, play", "not one expression"),
        ("turn }} {{ play", "not one expression"),
        ("(" * 2000 + "turn" + ")" * 2000, "cannot read"),
        ("product | lowr == 'a'", "No filter named 'lowr'"),
        ("product == router", "no column router. If it is text, write 'router'"),
        ("Product == 1", "no column Product. If it is text"),
        ("label or confidence > 0", "no dataset has all of confidence, label"),
        ("product > 2", 'clause on product fails for task "a"'),
        ("chosen[0].contnt == 'x'", "no attribute 'contnt'"),
        ("product.__class__", "unsafe"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_filter_is_refused_and_changes_nothing(run, where, told):
    before = files_of(run)
    with pytest.raises(InputError, match=told):
        export(run, where=where)
    assert files_of(run) == before


def test_filter_that_leaves_nothing_says_so(run, tmp_path):
    with pytest.raises(InputError, match=r"no sft rows .* --where"):
        train(run, out=tmp_path / "adapter", where="priority > 3")
    assert "Loosen --where" in export(run, where="priority == '1'").warnings[0]


def test_report_is_not_split_by_a_column_that_names_tasks(tmp_path):
    episodes = [
        replace(episode, kept={"ticket": str(n), "tags": '["a", "b"]' if n % 2 else "[]"})
        for n, episode in enumerate(episodes_of(MAX_VALUES + 1))
    ]
    run = run_of(tmp_path, episodes, {"tasks.keep": ["ticket", "tags"]})
    section = (run / "report.html").read_text().partition('id="groups"')[2].split("</section>")[0]
    assert f"over {MAX_VALUES} values: <bdi>ticket</bdi>." in section
    rows = re.findall(r"<td><\w+>(\w+)</\w+></td>\s*<td class=\"n\"[^>]*>(\d+)", section)
    assert rows == [("empty", "16"), ("a", "15"), ("b", "15")]


def test_merge_has_the_kept_columns_of_every_part(run, tmp_path):
    other = run_of(tmp_path / "other", [episode_of("d")], ONE_SPLIT)
    merge([other, run], out=tmp_path / "all")
    products = {row["task_id"]: row["product"] for row in rows_of(tmp_path / "all", "sft")}
    assert products == {"a": "router", "b": "router", "c": "phone", "d": None}


@pytest.fixture
def sheet(tmp_path):
    (file := tmp_path / "tasks.csv").write_text(
        "question,answer,score,logged_reply\n"
        "Ida has 4 crates. Each crate holds 11 plums. How many plums has she?,"
        "4 * 11 = 44 #### 44,5,It is 15.\n"
    )
    own = {"source": str(file), "keep": ["csat"], "columns": {"csat": "score"}}
    return MINIMAL | {"tasks": MINIMAL["tasks"] | own}


def test_prompts_get_the_kept_columns(sheet, tmp_path):
    prompts(sheet, out=tmp_path / "out")
    assert pq.read_table(tmp_path / "out/prompts")["csat"].to_pylist() == [5]


@pytest.mark.usefixtures("in_process")
def test_prepared_task_has_its_kept_columns_and_no_reply_to_the_old_request(sheet, tmp_path):
    assert prepare({"tasks": sheet["tasks"]}, out=tmp_path / "out").kept_vague == 1
    (task,) = read_inputs(find_recipe(sheet, {"tasks.source": f"{tmp_path}/out/tasks.jsonl"})).tasks
    assert (task.kept, task.logged_reply) == ({"csat": "5"}, "")
