"""What a publish does about private values, and about datasets that are left out."""

import io
import json
import sys
from dataclasses import replace

import pytest

from odqs.core.errors import InputError
from odqs.storage.folder import Folder
from odqs_pipelines import export, publish
from odqs_pipelines.jobs.publish import publish_if_complete
from tests.exported import (
    CONFIGS,
    asked,
    card_of,
    command,
    episode_of,
    episodes_of,
    files_of,
    rows_of,
    run_of,
    tasks_in,
    turn_of,
)

pytestmark = pytest.mark.usefixtures("hub")

REPO = "me/questions"
KEYS = {"publish.license": "mit", "publish.repo_id": REPO, "splits": {"train": 1}}
VALUES = ("jo@example.com", "al@example.com", "20413377", "555-0132")


@pytest.fixture
def run(tmp_path):
    turn = turn_of(
        asked("Is 20413377 under jo@example.com?", 10, reply="Yes, or try 415-555-0132."),
        asked("Is 20413377 under al@example.com?", 0),
        said="My account number is 20413377.",
    )
    return run_of(tmp_path / "run", [*episodes_of(1), episode_of("ticket", turn)], KEYS)


def arrived(hub):
    repo = hub.root / REPO
    return str([card_of(repo), *(rows_of(repo, config) for config in CONFIGS)])


def private(text):
    return [value for value in VALUES if value in text]


def at_a_terminal(monkeypatch, typed):
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    for stream in (sys.stdin, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_with_no_terminal_findings_warn_by_row_and_are_not_repeated(hub, run, capsys, flags):
    code, out = command(capsys, "publish", run, REPO, *flags)
    assert (code, len(hub.commits), private(out)) == (0, 0 if flags else 1, [])
    assert "Phone number in 1 row(s) (candidates/train 3), column(s) reply, of 1 task(s)" in out
    assert "E-mail address in 6 row(s) (candidates/train 3, 4; sft/train 1; kto/train 3, 4" in out


def test_a_finding_names_the_uploaded_cell_that_holds_it(hub, run):
    findings = [finding for finding in publish(run, REPO).findings if finding.dataset]
    assert {finding.dataset for finding in findings} == set(CONFIGS)
    for finding in findings:
        row = rows_of(hub.root / REPO, finding.dataset, finding.split)[finding.row]
        assert private(str(row[finding.column]))


def test_redaction_is_alike_on_both_sides_and_leaves_the_run_alone(hub, run):
    before = files_of(run)
    published = publish(run, REPO, redact=True, strict=True)
    assert (private(arrived(hub) + str(published)), files_of(run)) == ([], before)
    pair = rows_of(hub.root / REPO, "dpo")[-1]
    assert pair["prompt"][0]["content"].startswith("My account number is [ACCOUNT_1].")
    assert pair["chosen"][0]["content"] == "Is [ACCOUNT_1] under [EMAIL_1]?"
    assert pair["rejected"][0]["content"] == "Is [ACCOUNT_1] under [EMAIL_2]?"
    assert "Redacted: Account number in" in str(published.warnings)


def test_a_value_is_redacted_although_its_label_is_in_a_dataset_that_stays(hub, run):
    publish(run, REPO, redact=True, only="candidates")
    assert not private(arrived(hub))


@pytest.mark.parametrize(
    ("question", "reply", "notes", "published"),
    [
        ("What is your account number?", "It is 2041 3377.", "", "It is [ACCOUNT_1]."),
        ("What's your old password?", "Try hunter22 then.", "", "Try [SECRET_1] then."),
        ("Which is it?", "20413377.", "Account number: 20413377", "[ACCOUNT_1]."),
        ("When did you set your password?", "On 2024-03-01.", "", "On 2024-03-01."),
    ],
)
def test_a_reply_is_read_with_its_question_and_the_tasks_notes(
    hub, tmp_path, question, reply, notes, published
):
    turn = turn_of(asked(question, 10, reply=reply), asked("Why?", 0))
    run = run_of(tmp_path / "run", [episode_of("t", turn, notes=notes)], KEYS)
    publish(run, REPO, redact=True)
    assert rows_of(hub.root / REPO, "candidates")[0]["reply"] == published


def test_kept_columns_and_replies_go_up_filtered_scanned_and_described(hub, tmp_path, capsys):
    turn = turn_of(asked("Who?", 10, reply="I am al@example.com."), asked("Why?", 0))
    cells = {"ticket": 20413378, "phone": 4155550132, "cc": ["jo@example.com"]}
    episodes = [
        replace(episode_of(name, turn), kept={k: json.dumps(v) for k, v in kept.items()})
        for name, kept in [("a", cells | {"shop": "Ours"}), ("b", cells | {"shop": "Acme"})]
    ]
    keys = KEYS | {"tasks.keep": [*cells, "shop"], "pairs.replies": True}
    run = run_of(tmp_path / "run", episodes, keys)
    assert command(capsys, "publish", run, REPO, "--redact", "--where", "shop != 'Acme'")[0] == 0
    (pair,) = rows_of(hub.root / REPO, "dpo")
    assert [pair[name] for name in ("ticket", "phone", "cc", "reply_chosen")] == [
        20413378,
        None,
        ["[EMAIL_2]"],
        "I am [EMAIL_1].",
    ]
    assert not [word for word in (*VALUES, "4155550132", "Acme") if word in arrived(hub)]
    text = card_of(hub.root / REPO)[1]
    for line in ("| `shop` | all | A column", "| `reply_chosen` | dpo |", "left out 1 episode(s)"):
        assert line in text
    with pytest.raises(InputError, match="may be too narrow"):
        publish(run, REPO, where="shop == 'None'")


def test_the_card_does_not_repeat_a_number_that_a_filter_keeps_out(hub, run):
    publish(run, REPO, where="play != 20413377 and confidence > 0.5001", redact=True)
    assert private(arrived(hub)) == []
    assert "play != ... and confidence > 0.5001" in arrived(hub)


@pytest.mark.parametrize("dry_run", [False, True])
def test_strict_refuses_findings_and_passes_a_clean_run(hub, run, dry_run):
    with pytest.raises(InputError, match=r"Nothing was published.*Phone number in") as refusal:
        publish(run, REPO, strict=True, dry_run=dry_run)
    assert (hub.private, private(str(refusal.value))) == ({}, [])
    export(run, exclude_tasks=["ticket"])
    assert not publish(run, REPO, strict=True, dry_run=dry_run).findings


def test_the_card_is_scanned_too(hub, tmp_path):
    system = "You speak for the shop. " * 3 + "Refund\n4111 1111 1111 1111\nor ask jo@example.com."
    run = run_of(tmp_path / "run", episodes_of(1), KEYS | {"reply.system": system})
    assert "Card number on the card." in str(publish(run, REPO, redact=True).warnings)
    assert "Refund [CARD_1] or ask [EMAIL_1]." in " ".join(card_of(hub.root / REPO)[1].split())


def test_private_task_ids_stay_distinct_and_out_of_the_warnings(hub, tmp_path):
    run = run_of(tmp_path / "run", [episode_of(address) for address in VALUES[:2]], KEYS)
    assert not private(str(publish(run, REPO, dry_run=True)))
    publish(run, REPO, redact=True)
    assert tasks_in(hub.root / REPO, "dpo") == {"redacted-1", "redacted-2"}
    assert not private(arrived(hub))


@pytest.mark.parametrize("typed", ["n\n", "\n", ""])
def test_at_a_terminal_findings_go_up_only_on_a_yes(hub, run, capsys, monkeypatch, typed):
    at_a_terminal(monkeypatch, typed)
    with pytest.raises(InputError, match="Nothing was published"):
        publish(run, REPO)
    assert not hub.private
    assert "Phone number in 1 row(s)" in capsys.readouterr().err
    at_a_terminal(monkeypatch, "y\n")
    assert publish(run, REPO).url


def test_nothing_is_asked_where_no_finding_would_go_up(hub, run, capsys, monkeypatch):
    at_a_terminal(monkeypatch, "n\n")
    assert publish(run, REPO, dry_run=True).findings
    assert publish(run, REPO, redact=True).url


def test_the_publish_at_a_runs_end_asks_or_warns_as_well(hub, run, capsys, monkeypatch, caplog):
    summary = export(run)
    with monkeypatch.context() as patch:
        at_a_terminal(patch, "n\n")
        assert publish_if_complete(Folder(run), summary) is None
    assert not hub.private
    assert publish_if_complete(Folder(run), summary).url
    assert "Found: Phone number" in caplog.text


def test_only_the_named_datasets_stay_on_the_hub_and_are_scanned(hub, run, capsys):
    publish(run, REPO)
    code, out = command(capsys, "publish", run, REPO, "--only", "sft, DPO")
    assert code == 0
    assert {name.split("/")[0] for name in hub.files(REPO) if "/" in name} == {"dpo", "sft"}
    assert [c["config_name"] for c in card_of(hub.root / REPO)[0]["configs"]] == ["dpo", "sft"]
    assert "Phone" not in out
    assert "may remain in earlier commits" in out


@pytest.mark.parametrize("only", ["dpo,episodes", "", []])
def test_an_unknown_dataset_is_refused_before_the_hub_is_asked(hub, run, only):
    with pytest.raises(InputError, match="one or more of dpo, sft, kto, candidates"):
        publish(run, REPO, only=only)
    assert not hub.requests
