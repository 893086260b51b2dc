"""Episodes whose scores a test sets, and ways to read what was exported from them."""

import re
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml

from odqs.core.records import Ask, Candidate, Episode, Reply, Turn
from odqs.core.scores import Score, pass_at_k
from odqs_pipelines.cli.commands import app
from tests.stage import recipe_with, stored_run

CONFIGS = ("dpo", "sft", "kto", "candidates")
ASK = recipe_with().ask.instruction
_FILES = {}


def scored(correct):
    return Score(pass_at_k(25, correct, 5), correct / 25, 25, correct, confidence=1.0)


def asked(question, correct=None, *, flags=(), reply="A hint.", leak=None):
    """A candidate after which `correct` of 25 attempts were right. With none, it is unscored."""
    replies = (Reply(reply, "teacher's reasoning", leak, correct is not None),) if reply else ()
    score = None if correct is None else scored(correct)
    return Candidate(
        Ask(question), "student's reasoning", flags=flags, replies=replies, score=score
    )


def turn_of(*candidates, said="A task.", baseline=0):
    """The first candidate is the best, and is followed."""
    prompt = ({"role": "user", "content": f"{said}\n\n{ASK}"},)
    return Turn(prompt, scored(baseline), candidates, best=0, followed=0)


def ranked(*correct, **options):
    return turn_of(*(asked(f"Q{i} of {correct}?", n) for i, n in enumerate(correct)), **options)


def episode_of(task_id, *turns, task_hash=None, play=0, **fields):
    task = {"question": "A task.", "answer": "8675309"} | fields
    turns = turns or (ranked(10, 2, 0),)
    task_hash = task_hash or f"hash of {task_id}"
    return Episode(
        task_id, task_hash, task, play, "done", "last_turn", "fixed", None, turns, scored(10)
    )


def episodes_of(count, prefix="t"):
    return [episode_of(f"{prefix}{n}") for n in range(count)]


def run_of(path, episodes, overrides=None):
    """An exported run. Many tests start from the same one, whose files are then only copied."""
    recipe = recipe_with(overrides)
    if not isinstance(path, Path) or any(path.glob("*")):
        return stored_run(path, recipe, episodes)
    if (key := repr((recipe, episodes))) not in _FILES:
        _FILES[key] = files_of(stored_run(path, recipe, episodes))
        return path
    for name, content in _FILES[key].items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)
    return path


def card_of(run):
    """The card's metadata and its text."""
    _, metadata, text = (run / "README.md").read_text().split("---\n", 2)
    return yaml.safe_load(metadata), text


def snippet_of(run):
    return re.search(r"```python\n(.*?)```", card_of(run)[1], re.DOTALL)[1]


def rows_of(run, config, split=None):
    """The rows of the shards that the card lists."""
    listed = {c["config_name"]: c["data_files"] for c in card_of(run)[0].get("configs", [])}
    splits = [s for s in listed.get(config, []) if split in (None, s["split"])]
    return [row for s in splits for n in s["path"] for row in pq.read_table(run / n).to_pylist()]


def tasks_in(run, config, split=None):
    return {row["task_id"] for row in rows_of(run, config, split)}


def files_of(run):
    return {str(p.relative_to(run)): p.read_bytes() for p in run.rglob("*") if p.is_file()}


def load(run, config, cache):
    import datasets

    return datasets.load_dataset(str(run), config, cache_dir=str(cache))


def command(capsys, *arguments):
    """Run `odqs` in this process. Returns its exit status and its standard output."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ending:  # noqa: PT012
        patch.setattr(sys, "argv", ["odqs", *map(str, arguments)])
        app()
    return ending.value.code, capsys.readouterr().out
