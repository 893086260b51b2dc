import json
from dataclasses import replace

import pytest

from odqs.storage.folder import Folder
from odqs_pipelines.jobs.export.writer import remove_stale_formats, write_format
from tests.exported import CONFIGS, asked, card_of, episode_of, rows_of, run_of, turn_of


def chat(*said):
    return [{"role": role, "content": text} for role, text in said]


PROMPT = chat(("system", "Help."), ("user", "Broken."), ("assistant", "Oh?"), ("user", "Yes."))
GOOD, BAD = chat(("assistant", "Which één?"), ("assistant", "Why?"))


def run_with(path, *prompts):
    turn = turn_of(asked(GOOD["content"], 10), asked(BAD["content"], 0))
    turns = [replace(turn, prompt=tuple(prompt)) for prompt in prompts]
    return run_of(path, [episode_of("t", *turns)], {"splits": {"train": 1}})


def written(run, format):
    """Write a format, and read each of its files back."""
    shards = {
        config["config_name"]: {files["split"]: files["path"] for files in config["data_files"]}
        for config in card_of(run)[0]["configs"]
    }
    texts = {name: (run / name).read_text() for name in write_format(Folder(run), shards, format)}
    return {
        name.removeprefix(f"{format}/"): (
            json.loads(text) if name.endswith(".json") else list(map(json.loads, text.splitlines()))
        )
        for name, text in texts.items()
    }


@pytest.fixture
def run(tmp_path):
    return run_with(tmp_path, PROMPT)


def test_jsonl_has_the_same_rows_and_parquet_adds_nothing(run):
    assert written(run, "jsonl") == {f"{c}-train.jsonl": rows_of(run, c) for c in CONFIGS}
    assert written(run, "parquet") == {}


def test_openai_gets_its_keys_alone_and_weighs_only_the_last_question(run):
    pair = {
        "input": {"messages": PROMPT},
        "preferred_output": [GOOD],
        "non_preferred_output": [BAD],
    }
    messages = [*PROMPT[:2], PROMPT[2] | {"weight": 0}, PROMPT[3], GOOD | {"weight": 1}]
    assert written(run, "openai") == {
        "dpo-train.jsonl": [pair],
        "sft-train.jsonl": [{"messages": messages}],
    }


def test_axolotl_trains_only_on_the_last_question(run):
    ((row,),) = written(run, "axolotl").values()
    assert [message.get("train") for message in row["messages"]] == [None, None, False, None, True]


def test_llama_factorys_index_names_each_file_and_all_its_columns(run):
    files = written(run, "llama-factory")
    index = files.pop("dataset_info.json")
    assert files == {
        "dpo-train.jsonl": [{"messages": PROMPT, "chosen": GOOD, "rejected": BAD}],
        "sft-train.jsonl": [{"messages": [*PROMPT, GOOD]}],
        "kto-train.jsonl": [
            {"messages": [*PROMPT, GOOD], "label": True},
            {"messages": [*PROMPT, BAD], "label": False},
        ],
    }
    assert {entry["file_name"]: set(entry["columns"].values()) for entry in index.values()} == {
        name: set(rows[0]) for name, rows in files.items()
    }
    assert [name for name, entry in index.items() if entry["ranking"]] == ["odqs_dpo_train"]


def test_llama_factory_gets_a_user_message_before_a_greeting(tmp_path):
    run = run_with(tmp_path, [PROMPT[0], *PROMPT[2:]], PROMPT[2:])
    rows = written(run, "llama-factory")["dpo-train.jsonl"]
    opened = [*chat(("user", "")), *PROMPT[2:]]
    assert [row["messages"] for row in rows] == [[PROMPT[0], *opened], opened]


def test_rows_that_ask_in_mid_thought_are_left_out_with_a_warning(tmp_path, caplog):
    mixed = run_with(tmp_path / "mixed", PROMPT, PROMPT[:3])
    assert [len(rows) for rows in written(mixed, "openai").values()] == [1, 1]
    assert "openai/ lacks 2 row(s)" in caplog.text
    assert len(written(mixed, "jsonl")["dpo-train.jsonl"]) == 2
    assert written(run_with(tmp_path / "all", PROMPT[:3]), "llama-factory") == {}


def test_stale_files_of_every_format_go_and_the_users_own_stay(run):
    for format in ("openai", "llama-factory", "jsonl"):
        written(run, format)
    (run / "openai/mine.jsonl").write_text("{}")
    remove_stale_formats(Folder(run), ["jsonl/dpo-train.jsonl"])
    left = {str(path.relative_to(run)) for path in run.glob("*/*.json*")}
    assert left == {"jsonl/dpo-train.jsonl", "openai/mine.jsonl"}
    assert not (run / "llama-factory").exists()
