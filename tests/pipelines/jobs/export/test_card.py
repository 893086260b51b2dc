import re
from dataclasses import replace

import pytest
from huggingface_hub import DatasetCard
from markdown_it import MarkdownIt

from odqs.core.records import Failure, Flag
from odqs.core.statistics import Estimate, share
from odqs.recipe import PairRules
from odqs.storage.folder import Folder
from odqs.storage.shards import EPISODES, FAILURES
from odqs_pipelines import export
from odqs_pipelines.cli import messages as telling
from odqs_pipelines.cli.messages import example_pair
from odqs_pipelines.results.audit import AUDIT_FILE, Audit
from odqs_pipelines.results.wording import public_name
from odqs_pipelines.terminal import printable
from tests.exported import (
    asked,
    card_of,
    command,
    episode_of,
    episodes_of,
    run_of,
    snippet_of,
    turn_of,
)
from tests.method.test_facts import inputs_of
from tests.method.test_recall import KEYS, PENS, ROW
from tests.stage import Scripted, played, stored_run

HOSTILE = "a|b ``` <script>x</script>\n---\n# [link](x) \x1b[2J\u202e {{ 7 * 7 }}"


def audited(run, *, held):
    gain = Estimate(value=0.31, low=0.2, high=0.4)
    figures = ("stored_margin", "replayed_margin", "gain", "teacher_gain")
    counts = {"pairs": 20, "unscored": 0, "held": held, "tied": 0, "flipped": 20 - held}
    audit = Audit(
        pair_rules=PairRules(),
        of_pairs=40,
        holds=share(held, 20),
        **counts,
        **dict.fromkeys(figures, gain),
    )
    (run / AUDIT_FILE).write_text(audit.model_dump_json())
    return run


def test_card_names_models_source_licence_counts_and_who_made_the_labels(tmp_path):
    keys = {"tasks.source": "openai/gsm8k", "tasks.license": "MIT", "publish.license": "CC-BY-4.0"}
    run = run_of(tmp_path, episodes_of(3), keys | {"student.model": "Qwen/Qwen2.5-7B-Instruct"})
    card = DatasetCard.load(run / "README.md")
    assert (card.data.license, card.data.source_datasets) == ("cc-by-4.0", ["openai/gsm8k"])
    for fact in ("6 preference pairs", "`Qwen/Qwen2.5-7B-Instruct`", "`MIT`", "all model-made"):
        assert fact in card.text


def test_the_cards_snippet_loads_the_pairs(tmp_path, monkeypatch):
    import datasets

    run = run_of(tmp_path / "path/to/this/dataset", episodes_of(3))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    exec(snippet_of(run), names := {})
    assert sum(names["data"].num_rows.values()) == 6


def test_card_holds_no_path_address_or_key(tmp_path):
    keys = {
        "tasks.source": "https://me:hush@hush.example/hush/tasks.jsonl?signature=hush",
        "student.model": "/home/hush/my models/tiny",
        "student.engine_args": {"download_dir": "/mnt/hush", "dtype": "float16"},
        "teacher.base_url": "http://hush.example:8000/v1",
        "teacher.api_key_env": "HUSH_KEY",
        "teacher.engine_args": {"extra_headers": {"X-Auth": "hush"}},
        "reply.system": "Follow http://hush.example/rules and /srv/hush/rules.txt, and/or 1/2/3.",
        "publish.repo_id": "hush/draft",
    }
    text = (run_of(tmp_path, episodes_of(1), keys) / "README.md").read_text()
    assert "hush" not in text.lower()
    for kept in ("`tasks.jsonl`", "`tiny`", "float16", "rules.txt", "and/or 1/2/3"):
        assert kept in text


@pytest.mark.parametrize(
    ("location", "name"),
    [
        ("s3://bucket", "(not shown)"),
        ("https://host.example/?key=a/b", "(not shown)"),
        ("simplecache::s3://bucket/folder/*.jsonl", "*.jsonl"),
        ("checkpoints/private/step-9/", "step-9"),
        ("./tiny", "tiny"),
        ("C:\\Users\\me/tiny", "tiny"),
        ("Qwen/Qwen2.5-7B-Instruct", "Qwen/Qwen2.5-7B-Instruct"),
        ("https://host.example/tasks.csv?token=a/b", "tasks.csv"),
        ("hf.co/name:Q4", "hf.co/name:Q4"),
    ],
)
def test_only_the_last_part_of_a_location_is_public(location, name):
    assert public_name(location) == name


def test_hostile_text_stays_text_on_the_card(tmp_path):
    skipped = replace(episode_of("s"), status="skipped", reason=HOSTILE, turns=())
    keys = dict.fromkeys(("teacher.model", "tasks.license", "pairs.system"), HOSTILE)
    keys["teacher.model"] = HOSTILE.replace("/", "")
    run = run_of(tmp_path, [*episodes_of(1), skipped], keys)
    metadata, text = card_of(run)
    page = MarkdownIt().enable("table").render(text)
    assert metadata["configs"][0]["config_name"] == "dpo"
    # The licence and the reason each fill one cell, from their first character to their last.
    assert len(re.findall(r"<td>(?:<code>)?a\|b .*7 \* 7 }}.*</td>", page)) == 2
    assert page.count("<h1>") == 1
    assert not re.search('<script|<a (?!href="https://arxiv.org/)|[\x1b\u202e]', page)


def test_hostile_text_stays_text_on_the_terminal(tmp_path, capsys):
    turn = turn_of(asked(HOSTILE, 10), asked("Q?", 0), said=HOSTILE)
    run = run_of(tmp_path, [episode_of(HOSTILE, turn)])
    FAILURES.write(Folder(run), [Failure("f", 0, HOSTILE)])
    _, out = command(capsys, "export", run, "--set", 'pairs.exclude_tasks=["\\e]0;title\\a"]')
    out += printable("\n".join(telling.pair_lines(example_pair(run))))
    assert out.count("\\x1b") == 5
    assert not re.search("[\x1b\x07\u202e]", out)


def test_quality_warnings_reach_the_summary_and_the_card(tmp_path):
    leaky = asked("Well?", flags=(Flag.LEAK,), leak="states it")
    turn = turn_of(asked("Which?", 10), leaky, leaky, leaky)
    summary = export(run_of(tmp_path, [episode_of(f"t{n}", turn) for n in range(40)]))
    text = card_of(tmp_path)[1]
    assert "| Leaking replies | 75%" in text
    warning = " ".join(summary.quality.checks["leaks"].fault)
    assert warning in text
    assert warning in summary.warnings


@pytest.mark.parametrize(("held", "doubted"), [(19, False), (13, True)])
def test_an_audit_goes_on_the_card_with_a_warning_unless_it_beats_chance(tmp_path, held, doubted):
    summary = export(audited(run_of(tmp_path, episodes_of(20)), held=held))
    text = card_of(tmp_path)[1]
    assert f"{held} held" in text
    assert "| Gain owed to the reply | +0.31" in text
    assert ("from noise" in text) == ("from noise" in str(summary.warnings)) == doubted


@pytest.mark.parametrize("change", ["rules", "episodes", "damage"])
def test_an_audit_of_other_pairs_is_left_off_with_a_warning(tmp_path, change):
    run = audited(run_of(tmp_path, episodes_of(20)), held=19)
    if change == "episodes":
        EPISODES.write(Folder(run), [episode_of("new")])
    if change == "damage":
        (run / AUDIT_FILE).write_text("{}")
    summary = export(run, overrides={"pairs.min_margin": 0.11} if change == "rules" else {})
    assert summary.audit is None
    assert "Run `odqs audit` again" in summary.warnings[0]
    assert "have not been scored again" in card_of(run)[1]


@pytest.mark.parametrize("teacher", [None, {"model": "idle"}])
def test_card_says_what_matched_and_that_the_peer_saw_the_facts(tmp_path, teacher):
    keys = {"reply.matcher": "tests.stage:by_words", "peer.model": "large", "ask.hindsight": True}
    inputs = inputs_of(tmp_path, [ROW], KEYS | keys | {"teacher": teacher}, teacher=None)
    asking = Scripted(lambda request, i: PENS)
    episodes = played(inputs, student=asking, peer=asking)
    _, text = card_of(stored_run(tmp_path / "run", inputs.recipe, episodes))
    assert "by a function" in text
    assert "`large`, **was shown the hidden facts**" in text
