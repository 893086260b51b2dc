"""The real huggingface_hub client, against a stand-in on loopback."""

import subprocess
import sys

import fsspec
import pytest

from odqs.core.errors import InputError, OdqsError
from odqs.core.records import Answer, Candidate, Flag
from odqs.storage.folder import Folder
from odqs.storage.lease import leased
from odqs.storage.run import Status, write_status
from odqs.storage.shards import EPISODES
from odqs_pipelines import export, publish
from odqs_pipelines.jobs.publish import check_publishing, publish_if_complete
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
    scored,
    snippet_of,
    tasks_in,
    turn_of,
)
from tests.hub import TOKEN
from tests.stage import recipe_with

pytestmark = pytest.mark.usefixtures("hub")

REPO, GOLD = "me/questions", "8675309"
WANTED = {"publish.repo_id": REPO, "publish.license": "mit"}


@pytest.fixture
def run(tmp_path):
    return run_of(tmp_path / "run", episodes_of(20))


def all_text(folder):
    return str([card_of(folder), *(rows_of(folder, config) for config in CONFIGS)])


def test_the_command_uploads_privately_what_the_cards_snippet_loads(
    hub, run, tmp_path, monkeypatch
):
    import datasets

    export(run, format="jsonl")
    arguments = ["-m", "odqs_pipelines", "publish", run, REPO, "--license", "MIT"]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"{hub.url}/datasets/{REPO} (private, mit)" in done.stdout
    assert TOKEN not in done.stdout + done.stderr
    assert hub.private == {REPO: True}
    shards = {name for name in files_of(run) if name.startswith(("dpo", "sft", "kto"))}
    assert set(hub.files(REPO)) == {".gitattributes", "README.md", *shards}
    assert card_of(hub.root / REPO)[0]["license"] == "mit"

    # From here, the repository's name is also the path of what arrived.
    monkeypatch.chdir(hub.root)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    assert f'"{REPO}"' in snippet_of(hub.root / REPO)
    exec(snippet_of(hub.root / REPO), names := {})
    assert names["data"]["train"].to_list() == rows_of(run, "dpo", "train")
    assert sum(load(hub.root / REPO, "sft", tmp_path / "cache").num_rows.values()) == 20


def test_a_dry_run_lists_what_would_go_and_touches_nothing(hub, run, capsys):
    before = files_of(run)
    code, out = command(capsys, "publish", run, REPO, "--dry-run")
    assert (code, hub.requests, files_of(run)) == (0, [], before)
    assert "--license" in out
    assert all(name in out for name in publish(run, REPO, license="mit").files)


def test_publishing_again_removes_stale_shards_and_nothing_else(hub, run):
    theirs = ["LICENSE", "dpo/mine.parquet", "data/train-00000-0123456789ab.parquet"]
    hub.add_repo(REPO, private=True, files=theirs)
    first = publish(run, REPO, license="mit")
    publish(run, REPO, license="mit")
    assert len(hub.commits) == 1

    export(run, overrides={"splits": {"train": 1}}, exclude_tasks=["t0"])
    second = publish(run, REPO, license="mit")
    assert len(hub.commits) == 2
    assert set(hub.files(REPO)) == {".gitattributes", *theirs, *second.files}
    assert set(second.removed) == set(first.files) - {"README.md"}
    assert tasks_in(hub.root / REPO, "dpo", "train") == {f"t{n}" for n in range(1, 20)}
    assert "remain in earlier commits" in second.warnings[-1]


def test_answers_and_notes_stay_in_the_runs_folder(hub, tmp_path):
    turn = turn_of(
        asked("Which unit?", 10),
        asked("Which year?", 0),
        asked("What then?", flags=(Flag.LEAK,), reply=f"It is {GOLD}.", leak=f"says {GOLD}"),
        asked(f"Is it {GOLD}?", flags=(Flag.STATES_ANSWER,), reply=None),
        asked(f"is it {GOLD}", flags=(Flag.DUPLICATE,), reply=None),
        asked(f"Since it is {GOLD}, why", flags=(Flag.CUT_OFF,), reply=None),
    )
    run = run_of(tmp_path / "run", [episode_of("t", turn, notes=f"Remember {GOLD}.")])
    published = publish(run, REPO, license="mit", only=CONFIGS)
    assert (all_text(run).count(GOLD), all_text(hub.root / REPO).count(GOLD)) == (4, 0)
    rows = rows_of(hub.root / REPO, "candidates")
    assert [(row["question"], row["reply"]) for row in rows[1:4]] == [
        ("Which year?", "A hint."),
        ("What then?", None),
        (None, None),
    ]
    assert "replies may quote them" in str(published.warnings)


def test_kept_leaks_take_the_prompts_and_pairs_that_hold_them_along(hub, tmp_path):
    leak = asked("What then?", 25, flags=(Flag.LEAK,), reply=f"It is {GOLD}.", leak="says it")
    guess = asked(f"Is it {GOLD}?", 1, flags=(Flag.STATES_ANSWER,), reply="Yes.")
    echo = asked(f"Why {GOLD}?", 20, reply=f"{GOLD} is the sum.")
    turns = [
        turn_of(leak, guess, asked("Which year?", 0)),
        turn_of(echo, asked("Which unit?", 0), said=f"It is {GOLD}."),
    ]
    run = run_of(tmp_path / "run", [episode_of("t", *turns)], {"dialogue.leaks": "keep"})
    published = publish(run, REPO, license="mit", only=CONFIGS)
    assert GOLD in str(rows_of(run, "dpo")[-1]["prompt"])
    assert GOLD not in all_text(hub.root / REPO)
    (pair,) = rows_of(hub.root / REPO, "dpo")
    assert pair["rejected"][0]["content"] == "Which year?"
    assert "6 training row(s) are withheld" in str(published.warnings)
    text = card_of(hub.root / REPO)[1]
    assert "\n1 preference pair" in text
    assert "leaves out 6 training rows" in text


def test_episodes_newer_than_the_export_go_up_under_its_rules(hub, run):
    export(run, overrides={"pairs.rule": "best_vs_worst"})
    EPISODES.write(Folder(run), [episode_of("new")])
    publish(run, REPO, license="mit")
    assert len(rows_of(hub.root / REPO, "dpo")) == 21


def test_a_run_on_s3_is_published(hub, run, s3):
    fsspec.filesystem("s3").put(f"{run}/", f"{s3}/run", recursive=True)
    publish(f"{s3}/run", REPO, license="mit")
    assert rows_of(hub.root / REPO, "dpo") == rows_of(run, "dpo")


def test_an_unfinished_run_needs_the_flag_and_its_card_says_so(hub, run, capsys):
    write_status(Folder(run), Status(state="interrupted", tasks=30, done=20))
    with pytest.raises(InputError, match=r"10 of its 30 tasks are missing.*--unfinished"):
        publish(run, REPO, license="mit")
    assert not hub.private
    assert command(capsys, "publish", run, REPO, "--license", "mit", "--unfinished")[0] == 0
    assert "This run is incomplete" in card_of(hub.root / REPO)[1]


@pytest.mark.parametrize("lost", ["episodes/*", "progress.json"])
def test_a_run_that_has_lost_a_file_is_not_published_as_complete(hub, run, lost):
    EPISODES.write(Folder(run), episodes_of(2, "later"))
    write_status(Folder(run), Status(state="finished", tasks=22, done=22))
    max(run.glob(lost)).unlink()
    with pytest.raises(InputError, match=rf"is unfinished: .*{lost.strip('*')}"):
        publish(run, REPO, license="mit")
    assert not hub.private


def test_a_run_that_is_not_to_be_trained_on_needs_the_flag(hub, tmp_path, capsys):
    answers = Candidate(Answer("It is 3."), score=scored(25))
    episodes = [episode_of(f"t{n}", turn_of(answers, asked("Why?", 0))) for n in range(3)]
    run = run_of(tmp_path / "run", episodes, WANTED | {"pairs.max_answer_share": 1})
    for dry_run in (False, True):
        with pytest.raises(InputError, match=r"never to ask.*--ignore-verdict"):
            publish(run, REPO, dry_run=dry_run)
    with pytest.raises(InputError, match="never to ask"):
        publish_if_complete(Folder(run), export(run))
    assert not hub.private
    assert command(capsys, "publish", run, REPO, "--ignore-verdict")[0] == 0


def test_a_run_without_pairs_is_refused_with_the_reason(hub, tmp_path):
    run = run_of(tmp_path / "run", [episode_of("t", ranked(3, 3))])
    with pytest.raises(InputError, match=r"no pairs to publish.*did equally well") as refusal:
        publish(run, REPO, license="mit")
    assert "tasks.license" not in str(refusal.value)
    assert not hub.private


def test_a_public_repository_needs_the_flag_whatever_the_recipe_says(hub, tmp_path, capsys):
    run = run_of(tmp_path / "run", episodes_of(2), WANTED | {"publish.public": True})
    assert command(capsys, "publish", run, REPO, "--public")[0] == 0
    assert hub.private == {REPO: False}
    export(run, exclude_tasks=["t0"])
    with pytest.raises(InputError, match="exists and is public"):
        publish(run, REPO)
    assert len(hub.commits) == 1


def test_a_private_repository_is_never_made_public(hub, run):
    hub.add_repo(REPO, private=True)
    published = publish(run, REPO, license="mit", public=True)
    assert not published.public
    assert "was private and stays so" in published.warnings[-1]


def test_a_namespace_that_is_not_the_users_is_denied_in_plain_words(run):
    with pytest.raises(InputError, match=r"Cannot write to them/q: the Hub denied access \(403"):
        publish(run, "them/q", license="mit")


def test_a_failed_upload_leaves_the_repository_as_it_was_and_can_be_repeated(hub, run):
    publish(run, REPO, license="mit")
    before, hub.failing = hub.files(REPO), "/commit/"
    export(run, exclude_tasks=["t0"])
    with pytest.raises(OdqsError, match="500, Internal error") as failure:
        publish(run, REPO, license="mit")
    assert not isinstance(failure.value, InputError)
    assert hub.files(REPO) == before
    hub.failing = None
    assert publish(run, REPO, license="mit").removed


@pytest.mark.parametrize(
    ("keys", "token", "role", "message"),
    [
        ({}, "", "write", "No Hugging Face token"),
        ({}, "hf_expired", "write", r"denied access \(401.*HF_TOKEN"),
        ({}, TOKEN, "read", "the token can only read"),
        ({"publish.repo_id": "them/taken"}, TOKEN, "write", "denied access"),
        ({"publish.repo_id": "me/open"}, TOKEN, "write", "exists and is public"),
        ({"publish.repo_id": "questions"}, TOKEN, "write", "Use OWNER/NAME"),
        ({"publish.repo_id": "me/../you"}, TOKEN, "write", "Use OWNER/NAME"),
        ({"publish.license": None}, TOKEN, "write", "Name the dataset's licence"),
        ({"publish.license": "Apache 2"}, TOKEN, "write", "is no licence id"),
        ({"publish.license": "apache2"}, TOKEN, "write", "knows no licence"),
    ],
)
def test_a_recipe_that_could_not_be_published_is_refused_up_front(
    hub, monkeypatch, keys, token, role, message
):
    hub.add_repo("them/taken", private=True)
    hub.add_repo("me/open", private=False)
    hub.role = role
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(InputError, match=message):
        check_publishing(recipe_with(WANTED | keys))


def test_a_recipe_that_names_no_repository_never_reaches_the_hub(hub, run):
    check_publishing(recipe_with({"publish.license": "mit"}))
    assert publish_if_complete(Folder(run), export(run)) is None
    assert not hub.requests


def test_a_recipes_repository_is_created_only_when_the_run_ends_complete(hub, tmp_path):
    keys = WANTED | {"publish.public": True}
    check_publishing(recipe_with(keys))
    run = run_of(tmp_path / "run", episodes_of(2), keys)
    summary = export(run)
    with leased(Folder(run)):
        assert not publish_if_complete(Folder(run), summary.model_copy(update={"complete": False}))
        assert not hub.private
        assert publish_if_complete(Folder(run), summary).url == f"{hub.url}/datasets/{REPO}"
    assert hub.private == {REPO: False}
