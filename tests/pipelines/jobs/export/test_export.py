"""The files of an export: their columns, how they load, and what a failure leaves."""

import json
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from odqs.core.errors import InputError, OdqsError
from odqs.core.records import Flag
from odqs.storage.folder import Folder
from odqs.storage.lease import EXPORT, leased
from odqs.storage.shards import EPISODES
from odqs_pipelines import export, report
from odqs_pipelines.jobs.export import writer
from odqs_pipelines.jobs.export.schemas import SCHEMAS
from tests.exported import (
    CONFIGS,
    asked,
    card_of,
    command,
    episode_of,
    episodes_of,
    files_of,
    load,
    ranked,
    rows_of,
    run_of,
    turn_of,
)
from tests.stage import simulated_run

WORST = {"pairs.rule": "best_vs_worst"}
PROMISED = {
    "dpo": "prompt chosen rejected task_id turn baseline score_chosen score_rejected confidence",
    "sft": "prompt completion task_id turn",
    "kto": "prompt completion label task_id turn",
    "candidates": "task_id turn candidate question reply flags followed measure method score "
    "delta pass_at_k samples correct fact",
}


def count(dataset):
    return sum(dataset.num_rows.values())


@pytest.fixture
def run(tmp_path):
    return run_of(tmp_path / "run", episodes_of(20))


def test_every_config_loads_with_its_promised_columns_and_counted_rows(tmp_path):
    run = simulated_run(tmp_path, {"dialogue.turns": 2}, tasks=12)
    summary = json.loads((run / "summary.json").read_text())
    assert summary["format_version"] == 4
    for config, columns in PROMISED.items():
        data = load(run, config, tmp_path / "cache")
        assert set(columns.split()) <= set(data["train"].column_names)
        assert data.num_rows == summary["rows"][config]
    pair = load(run, None, tmp_path / "cache")["train"][0]
    roles = [pair[side][-1]["role"] for side in ("prompt", "chosen", "rejected")]
    assert roles == ["user", "assistant", "assistant"]


def test_columns_keep_their_types_when_every_value_is_null(tmp_path):
    dropped = replace(turn_of(asked("", flags=(Flag.EMPTY,), reply=None)), best=None, followed=None)
    run = run_of(tmp_path / "run", [episode_of("t", dropped)])
    (shard,) = run.glob("candidates/*.parquet")
    assert pq.read_schema(shard).equals(SCHEMAS["candidates"])
    assert rows_of(run, "candidates")[0]["score"] is None


def test_one_cache_serves_the_new_rows_after_another_export(run, tmp_path):
    assert count(load(run, "dpo", tmp_path / "cache")) == 40
    export(run, overrides=WORST)
    assert count(load(run, "dpo", tmp_path / "cache")) == 20


def test_one_cache_tells_two_folders_of_the_same_name_apart(tmp_path):
    for name in "ab":
        run = run_of(tmp_path / name / "run", [episode_of(name)], {"splits": {"train": 1}})
        assert set(load(run, "dpo", tmp_path / "cache")["train"]["task_id"]) == {name}


def test_empty_splits_and_configs_are_left_out_and_the_rest_loads(run, tmp_path):
    export(run, overrides={"splits": {"train": 1, "test": 0}, "pairs.min_margin": 1})
    assert [c["config_name"] for c in card_of(run)[0]["configs"]] == ["candidates"]
    assert load(run, "candidates", tmp_path / "cache").num_rows == {"train": 60}
    assert not list(run.glob("dpo/*"))


def test_a_large_split_is_cut_into_shards_that_hold_every_row(run, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "ROWS_PER_GROUP", 8)
    monkeypatch.setattr(writer, "SHARD_BYTES", 1)
    export(run, overrides={"splits": {"train": 1}})
    assert len(list(run.glob("dpo/train-*"))) == 5
    assert count(load(run, "dpo", tmp_path / "cache")) == 40


def test_export_repeats_itself_and_removes_only_its_own_stale_files(run):
    (run / "dpo" / "mine.parquet").write_text("kept")
    before = files_of(run)
    export(run, overrides=WORST, format="jsonl")
    assert files_of(run) != before
    export(run)
    assert files_of(run) == before
    assert not (run / "jsonl").exists()


def test_no_dataset_holds_reasoning_notes_or_the_answer(tmp_path):
    run = run_of(tmp_path / "run", [episode_of("t", notes="Only for the teacher.")])
    text = str([rows_of(run, config) for config in CONFIGS])
    assert "A hint." in text
    assert not [word for word in ("reasoning", "Only for", "8675309") if word in text]


@pytest.mark.parametrize("failing", ["kto/", "report.html", "README.md"])
def test_a_failed_write_leaves_the_last_export_loadable(run, tmp_path, monkeypatch, failing):
    write = Folder.write

    def full_disk(folder, name, content):
        if name.startswith(failing):
            raise OdqsError("No space left on device")
        write(folder, name, content)

    monkeypatch.setattr(Folder, "write", full_disk)
    with pytest.raises(OdqsError, match="No space"):
        export(run, overrides=WORST)
    assert count(load(run, "dpo", tmp_path / "cache")) == 40


def test_a_damaged_episode_shard_is_named_and_changes_nothing(run):
    (run / "episodes" / "9-bad.parquet").write_text("not Parquet")
    before = files_of(run)
    with pytest.raises(OdqsError, match=r"9-bad\.parquet is damaged"):
        export(run, overrides=WORST)
    assert files_of(run) == before


def test_jsonl_holds_the_same_rows_one_a_line(tmp_path, capsys):
    odd = turn_of(asked("Wie viele Äpfel?\n\u2028{}", 10), asked("Q?", 0))
    run = run_of(tmp_path / "run", [*episodes_of(20), episode_of("odd", odd)])
    assert command(capsys, "export", run, "--format", "jsonl")[0] == 0
    for config in CONFIGS:
        for split in ("train", "test"):
            lines = (run / "jsonl" / f"{config}-{split}.jsonl").read_text().splitlines()
            assert list(map(json.loads, lines)) == rows_of(run, config, split) != []


@pytest.mark.parametrize("format", ["axolotl", "llama-factory", "openai"])
def test_trainers_format_follows_the_export_and_goes_with_the_next(run, capsys, format):
    def lines():
        return [line for f in run.glob(f"{format}/sft-*") for line in f.read_text().splitlines()]

    where = "task_id in ['t1', 't2']"
    assert command(capsys, "export", run, "--format", format, "--where", where)[0] == 0
    asked = [json.loads(line)["messages"][-1]["content"] for line in lines()]
    assert asked == ["Q0 of (10, 2, 0)?"] * 2

    before = files_of(run)
    assert (command(capsys, "report", run)[0], files_of(run)) == (0, before)
    assert command(capsys, "export", run)[0] == 0
    assert not (run / format).exists()


def test_refresh_takes_in_new_episodes_under_the_last_exports_rules(run):
    rules = WORST | {"splits": {"validation": 1}}
    export(run, overrides=rules, exclude_tasks=["t0"], format="jsonl")
    EPISODES.write(Folder(run), [episode_of("new", ranked(10, 1, 0))])
    assert report(run).rows["dpo"] == {"validation": 20}
    assert '"new"' in (run / "jsonl" / "dpo-validation.jsonl").read_text()


def test_report_rewrites_the_page_and_keeps_the_last_exports_rules(run, capsys):
    export(run, overrides=WORST)
    before = files_of(run)
    (run / "report.html").unlink()
    code, out = command(capsys, "report", run)
    assert (code, files_of(run)) == (0, before)
    assert "Leaking replies" in out
    assert "n = 60 replies" in out
    assert f"{run}/report.html" in out


@pytest.mark.parametrize("job", [export, report])
def test_a_folder_that_is_no_run_is_refused(tmp_path, job):
    with pytest.raises(InputError, match="holds no run"):
        job(tmp_path / "misspelt")
    assert not (tmp_path / "misspelt").exists()


def test_export_waits_for_another(run):
    with ThreadPoolExecutor(1) as thread:
        with leased(Folder(run), EXPORT):
            second = thread.submit(export, run)
            assert not wait([second], timeout=0.5).done
        assert second.result().complete
