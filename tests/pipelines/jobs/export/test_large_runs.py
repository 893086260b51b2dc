"""A large run is queried in files, with the result that a small one gets in memory."""

import json
import random
import re
from dataclasses import replace

import pytest

from odqs.core.errors import InputError, OdqsError
from odqs.core.records import Answer, Candidate, Figure, Flag, Usage
from odqs.curiosity import LABELS, Labeller, StoredLabel, key_of, replied_to
from odqs.storage.folder import Folder
from odqs.storage.shards import EPISODES
from odqs_pipelines import export
from odqs_pipelines.results import tables
from tests.exported import CONFIGS, asked, episode_of, rows_of, run_of, scored, turn_of

KEYS = {"tasks.keep": ["team", "ticket"], "dialogue.turns": 3}


def varied(n, play):
    """An episode with something for each of the report's counts."""
    dice = random.Random(f"{n} {play}")

    def turn(number):
        rivals = [asked(f"How {n % 7} {i} {number}?", dice.randrange(9)) for i in range(2)]
        rivals[0] = replace(rivals[0], origin=dice.choice(["student", "logged"]))
        answer = Candidate(Answer("42"), score=scored(25))
        best = answer if dice.random() < 0.3 else asked(f"Why {number}?", 20)
        return turn_of(best, *rivals, asked("Why?", flags=(Flag.DUPLICATE,)))

    return replace(
        episode_of(f"t{n}", *map(turn, range(dice.randint(1, 2))), play=play),
        kept={"team": json.dumps("abc"[n % 3]), "ticket": str(n)},
        figures={"Right": Figure(n % 2)},
        usage={"ask": Usage(1, n)},
    )


@pytest.fixture
def run(tmp_path):
    """Two plays of 40 tasks in five shards, of which the last repeats ten episodes."""
    episodes = [varied(n, play) for play in range(2) for n in range(40)]
    folder = Folder(path := run_of(tmp_path / "run", episodes[:20], KEYS))
    for start in (20, 40, 60):
        EPISODES.write(folder, episodes[start : start + 20])
    EPISODES.write(folder, [replace(episode, turns=()) for episode in episodes[15:25]])
    keys = {key_of(episode, c) for episode in episodes for c in replied_to(episode)}
    labels = [StoredLabel(key, "causal", "conceptual") for key in keys]
    LABELS.write(folder, Labeller(recipe={"judge": {"model": "judge"}}), labels)
    return path


def exported(run, **options):
    """All that an export gives, but for its files' names and the last digits of sums."""
    summary = export(run, **options).model_dump_json()
    counts = json.loads(summary, parse_float=lambda text: round(float(text), 9))
    page = re.sub(r"(\.\d{6})\d+", r"\1", (run / "report.html").read_text())
    return counts, page, {config: rows_of(run, config) for config in CONFIGS}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"overrides": {"pairs.max_answer_share": 0.1}, "exclude_tasks": ["t39", "nobody"]},
        {"where": "team != 'a' and score_rejected > 0"},
        {"overrides": {"pairs.max_per_task": 3}},
        {"overrides": {"pairs.min_margin": 0.99}},
    ],
)
def test_files_give_the_same_rows_counts_and_page(run, monkeypatch, options):
    whole = exported(run, **options)
    monkeypatch.setattr(tables, "MOST_IN_MEMORY", 20)
    assert exported(run, **options) == whole
    assert whole[0]["remedy"] or "pairs.min_margin" not in options.get("overrides", ())
    assert whole[0]["done"] + whole[0]["skipped"] == 80


def test_fault_in_one_shard_has_its_own_message_and_leaves_the_last_export(run, monkeypatch):
    export(run)
    rows = rows_of(run, "dpo")
    monkeypatch.setattr(tables, "MOST_IN_MEMORY", 20)
    with pytest.raises(InputError, match="the clause on ticket fails"):
        export(run, where="ticket < 30 or ticket + 'a'")
    shard = sorted(run.glob("episodes/*"))[2]
    content = shard.read_bytes()
    at = content.index(b"\x28\xb5\x2f\xfd", 2000) + 8
    shard.write_bytes(content[:at] + b"damage" + content[at + 6 :])
    with pytest.raises(OdqsError, match=f"{shard.name} is damaged"):
        export(run)
    assert rows_of(run, "dpo") == rows
