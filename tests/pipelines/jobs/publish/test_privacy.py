"""What a publish does about private values, and about datasets that are left out."""

import json
from dataclasses import replace

import pytest

from odqs.core.errors import InputError
from odqs.core.records import Answer, Candidate, ToolCall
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
    scored,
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


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_findings_are_refused_and_nothing_is_created(hub, run, capsys, flags):
    with pytest.raises(InputError, match="Nothing was published"):
        command(capsys, "publish", run, REPO, *flags)
    assert (hub.private, hub.commits) == ({}, [])


def test_a_refusal_names_the_rows_and_never_a_value(run):
    with pytest.raises(InputError, match=r"--redact.*--allow-private") as refusal:
        publish(run, REPO, only=CONFIGS)
    text = str(refusal.value)
    assert "Phone number in 1 row(s) (candidates/train 3), column(s) reply, of 1 task(s)" in text
    assert (
        "E-mail address in 6 row(s) (candidates/train 3, candidates/train 4, sft/train 1, " in text
    )
    assert not private(text)


def test_allowed_findings_go_up_with_a_warning_and_candidates_stay_behind(hub, run, capsys):
    code, out = command(capsys, "publish", run, REPO, "--allow-private")
    assert (code, private(out), private(arrived(hub))) == (0, [], list(VALUES[:3]))
    assert "Found: E-mail address in" in out
    assert {name.split("/")[0] for name in hub.files(REPO) if "/" in name} == {"dpo", "sft", "kto"}


def test_a_finding_names_the_uploaded_cell_that_holds_it(hub, run):
    published = publish(run, REPO, only=CONFIGS, allow_private=True)
    findings = [finding for finding in published.findings if finding.dataset]
    assert {finding.dataset for finding in findings} == set(CONFIGS)
    for finding in findings:
        row = rows_of(hub.root / REPO, finding.dataset, finding.split)[finding.row]
        assert private(str(row[finding.column]))


def test_redaction_is_alike_on_both_sides_and_leaves_the_run_alone(hub, run):
    before = files_of(run)
    published = publish(run, REPO, redact=True, only=CONFIGS)
    assert (private(arrived(hub) + str(published)), files_of(run)) == ([], before)
    pair = rows_of(hub.root / REPO, "dpo")[-1]
    assert pair["prompt"][0]["content"].startswith("My account number is [ACCOUNT_1].")
    assert pair["chosen"][0]["content"] == "Is [ACCOUNT_1] under [EMAIL_1]?"
    assert pair["rejected"][0]["content"] == "Is [ACCOUNT_1] under [EMAIL_2]?"
    assert "Redacted: Account or ID number in" in str(published.warnings)


def test_a_value_is_redacted_although_its_label_is_in_a_dataset_that_stays(hub, run):
    publish(run, REPO, redact=True, only="candidates")
    assert not private(arrived(hub))


@pytest.mark.parametrize(
    ("question", "reply", "notes", "published"),
    [
        ("What is your account number?", "It is 2041 3377.", "", "It is [ACCOUNT_1]."),
        ("What's your old password?", "Try hunter22 then.", "", "Try [SECRET_1] then."),
        ("Which is it?", "20413377.", "Account number: 20413377", "[ACCOUNT_1]."),
        ("What is your full name?", "It's Ana Souza.", "", "It's [NAME_1]."),
        ("What is your address?", "3 mill view", "", "[ADDRESS_1]"),
        ("When did you set your password?", "On 2024-03-01.", "", "On 2024-03-01."),
    ],
)
def test_a_reply_is_read_with_its_question_and_the_tasks_notes(
    hub, tmp_path, question, reply, notes, published
):
    turn = turn_of(asked(question, 10, reply=reply), asked("Why?", 0))
    run = run_of(tmp_path / "run", [episode_of("t", turn, notes=notes)], KEYS)
    publish(run, REPO, redact=True, only="candidates")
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
        ["[EMAIL_1]"],
        "I am [EMAIL_2].",
    ]
    assert not [word for word in (*VALUES, "4155550132", "Acme") if word in arrived(hub)]
    text = card_of(hub.root / REPO)[1]
    for line in ("| `shop` | all | A column", "| `reply_chosen` | dpo |", "left out 1 episode,"):
        assert line in text
    with pytest.raises(InputError, match=r"no pairs to publish.*Loosen --where"):
        publish(run, REPO, where="shop == 'None'")


def test_the_card_does_not_repeat_a_number_that_a_filter_keeps_out(hub, run):
    publish(run, REPO, where="play != 20413377 and confidence > 0.5001", redact=True)
    assert private(arrived(hub)) == []
    assert "play != ... and confidence > 0.5001" in arrived(hub)


def test_a_run_passes_once_the_tasks_with_findings_are_excluded(run):
    export(run, exclude_tasks=["ticket"])
    assert not publish(run, REPO).findings


def test_the_card_is_scanned_too(hub, tmp_path):
    system = "You speak for the shop. " * 3 + "Refund\n4111 1111 1111 1111\nor ask jo@example.com."
    run = run_of(tmp_path / "run", episodes_of(1), KEYS | {"reply.system": system})
    assert "Card number on the card." in str(publish(run, REPO, redact=True).warnings)
    assert "Refund [CARD_1] or ask [EMAIL_1]." in " ".join(card_of(hub.root / REPO)[1].split())


def test_private_task_ids_stay_distinct_and_out_of_the_warnings(hub, tmp_path):
    run = run_of(tmp_path / "run", [episode_of(address) for address in VALUES[:2]], KEYS)
    assert not private(str(publish(run, REPO, dry_run=True, allow_private=True)))
    publish(run, REPO, redact=True)
    assert tasks_in(hub.root / REPO, "dpo") == {"redacted-1", "redacted-2"}
    assert not private(arrived(hub))


def test_a_runs_own_publishing_refuses_findings(hub, run):
    with pytest.raises(InputError, match=r"is intact.*publish\.redact"):
        publish_if_complete(Folder(run), export(run))
    assert not hub.private


@pytest.mark.parametrize(("key", "uploaded"), [("redact", []), ("allow_private", [VALUES[0]])])
def test_a_recipe_can_choose_to_redact_or_to_allow(hub, tmp_path, key, uploaded):
    run = run_of(tmp_path / "run", [episode_of(VALUES[0])], KEYS | {f"publish.{key}": True})
    assert publish_if_complete(Folder(run), export(run)).url
    assert private(arrived(hub)) == uploaded


@pytest.mark.parametrize("options", [{"strict": True}, {"public": True}, {"repo_id": "me/other"}])
def test_a_recipes_yes_holds_only_for_its_own_repository_and_audience(hub, tmp_path, options):
    run = run_of(tmp_path / "run", [episode_of(VALUES[0])], KEYS | {"publish.allow_private": True})
    with pytest.raises(InputError, match="E-mail address"):
        publish(run, **{"repo_id": REPO} | options)
    assert not hub.private


def with_a_logged_reply():
    return turn_of(asked("Which?", 10), replace(asked("Again?", 0), origin="logged"))


def with_earlier_messages():
    turn = turn_of(asked("Which?", 10), asked("Why?", 0))
    earlier = ({"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hello!"})
    return replace(turn, prompt=(*earlier, *turn.prompt))


@pytest.mark.parametrize("turn", [with_a_logged_reply, with_earlier_messages])
def test_logs_become_public_only_with_an_explicit_yes(hub, tmp_path, turn):
    run = run_of(tmp_path / "run", [episode_of("t", turn())], KEYS)
    for dry_run in (False, True):
        with pytest.raises(InputError, match=r"1 episode\(s\) come from logged conversations"):
            publish(run, REPO, public=True, redact=True, dry_run=dry_run)
    assert not hub.private
    assert not publish(run, "me/inside").public
    assert publish(run, REPO, public=True, allow_private=True).public


def test_the_people_of_a_word_problem_do_not_stop_a_public_upload(hub, tmp_path):
    said = "Natalia Smith sold 48 clips to Mr. Weng on Elm Street. How many are left?"
    turn = turn_of(asked("How many did Natalia have?", 10), asked("Who is Weng?", 0), said=said)
    run = run_of(tmp_path / "run", [episode_of("t", turn)], KEYS)
    assert publish(run, REPO, public=True).public


def test_only_the_named_datasets_stay_on_the_hub_and_are_scanned(hub, run, capsys):
    publish(run, REPO, redact=True, only=CONFIGS)
    code, out = command(capsys, "publish", run, REPO, "--redact", "--only", "sft, DPO")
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


@pytest.mark.parametrize(
    "action",
    [
        Answer("I wrote to jo@example.com about account number 20413377."),
        Answer("", (ToolCall("pay", '{"to": ["jo@example.com"], "account_number": 20413377}'),)),
    ],
)
def test_a_row_that_holds_back_is_scanned_with_its_arguments(hub, tmp_path, action):
    held = episode_of("held", turn_of(Candidate(action, score=scored(25))))
    tools = json.dumps([{"type": "function", "function": {"name": "pay"}}]) if action.calls else ""
    run = run_of(tmp_path / "run", [replace(held, tools=tools)], KEYS)
    assert private(str(rows_of(run, "sft"))) == ["jo@example.com", "20413377"]
    with pytest.raises(InputError, match=r"sft/train 0\), column\(s\) completion"):
        publish(run, REPO)
    warnings = publish(run, REPO, redact=True).warnings
    assert "[EMAIL_1]" in arrived(hub)
    assert private(arrived(hub)) == []
    # A call holds no gold answer, only what the conversation has said.
    is_warned = any(text.startswith("1 training row(s) prefer answering") for text in warnings)
    assert is_warned == (not action.calls)
