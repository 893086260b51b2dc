import fcntl
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from odqs import InputError, OdqsError
from odqs.core.messages import with_steps
from odqs.core.records import AgentStep, Closing, Episode, Exchange, ToolCall, Turn, Work
from odqs.core.scores import Score
from odqs.storage import lease
from odqs.storage.folder import Folder
from odqs.storage.lease import is_free, leased
from odqs.storage.run import Status, read_recipe, read_status
from odqs.storage.shards import EPISODES, rows_of
from tests.stage import simulated_run


@pytest.fixture(params=["local", "mounted", "s3"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.3)
    if request.param == "mounted":
        volume = SimpleNamespace(mountpoint=str(tmp_path), fstype="nfs4")
        mounts = [*psutil.disk_partitions(all=True), volume]
        monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
        # As two machines find it, where each has its own locks.
        monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    return Folder(
        request.getfixturevalue("s3") + "/run" if request.param == "s3" else tmp_path / "folder"
    )


@pytest.fixture
def run(tmp_path):
    return simulated_run(tmp_path, {"score.method": "adaptive"}, tasks=6, leak_rate=0.4)


def test_episodes_come_back_whole_and_once(folder, run):
    episodes = list(EPISODES.read(Folder(run)))
    EPISODES.write(folder, episodes)
    EPISODES.write(folder, [replace(episodes[0], reason="played again after a takeover")])
    assert list(EPISODES.read(folder)) == episodes
    assert any(c.flags for e in episodes for turn in e.turns for c in turn.candidates)


def test_fields_that_few_episodes_fill_are_stored_too(tmp_path):
    step = AgentStep(ToolCall("look", '{"at": 1}'), "Nothing.", asks=True)
    assessment = Exchange("Well?", "No.", facts=(1,))
    prompt = tuple(with_steps([{"role": "user", "content": "Hi."}], [step]))
    score = Score(0.5, 0.5, by_reply=(Score(1.0, 1.0, 5, 5), Score(0.0, 0.0, 5, 0)))
    turn = Turn(prompt, score, (), assessment=assessment, work=Work((step,), {"a.py": "1"}))
    episode = Episode("t", "0", {}, 0, "done", "", turns=(turn,), closing=Closing(prompt, "Done."))
    EPISODES.write(Folder(tmp_path), [episode])
    assert list(EPISODES.read(Folder(tmp_path))) == [episode]


def test_maps_come_back_as_dicts_at_any_depth():
    counts = pa.map_(pa.string(), pa.int64())
    inner = pa.struct({"counts": counts, "plain": pa.int64()})
    schema = pa.schema({"top": pa.map_(pa.string(), counts), "list": pa.list_(inner)})
    rows = [
        {"top": {"a": {"b": 1}, "c": None}, "list": [{"counts": {"d": 2}, "plain": 3}, None]},
        {"top": {}, "list": [{"counts": None, "plain": None}]},
        {"top": None, "list": None},
    ]
    assert rows_of(pa.RecordBatch.from_pylist(rows, schema)) == rows


def test_lease_admits_one_job_at_a_time(folder):
    with leased(folder), pytest.raises(InputError, match="in use"), leased(folder):
        pass
    with leased(folder) as check:
        check()


def test_lease_of_a_killed_job_blocks_no_rerun(folder):
    folder.write(".lease", b"left behind")
    with leased(folder) as check:
        check()
        with pytest.raises(InputError, match="in use"), leased(folder):
            pass


def test_job_that_lost_its_lease_may_not_write(s3):
    folder = Folder(f"{s3}/run")
    with leased(folder) as check:
        folder.write(".lease", b"the successor")
        with pytest.raises(OdqsError, match="taken over"):
            check()
    assert folder.read(".lease") == b"the successor"


@pytest.mark.parametrize("holder_mounts", [False, True])
def test_disk_that_one_machine_owns_and_another_mounts_has_one_writer(
    tmp_path, monkeypatch, holder_mounts
):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.3)
    monkeypatch.setattr(lease, "may_be_shared", lambda path: holder_mounts)
    with leased(Folder(tmp_path)) as check:
        monkeypatch.setattr(lease, "may_be_shared", lambda path: not holder_mounts)
        with pytest.raises(InputError, match="in use"), leased(Folder(tmp_path)):
            pass
        check()


def test_snapshot_lists_no_later_shard(run):
    episodes = list(EPISODES.read(folder := Folder(run)))
    earlier = folder.snapshot(EPISODES.name, ".parquet")
    EPISODES.write(folder, [replace(episodes[0], play=1)])
    assert (len(list(EPISODES.read(folder))), list(EPISODES.read(earlier))) == (7, episodes)


def test_folder_is_free_only_while_no_job_holds_it(folder):
    with leased(folder):
        assert not is_free(folder)
    assert is_free(folder)


@pytest.mark.parametrize(
    ("name", "told"), [("recipe.yaml", "missing"), ("progress.json", "damaged")]
)
def test_lost_file_is_named_with_its_remedy(run, name, told):
    (run / name).unlink() if told == "missing" else (run / name).write_text("{")
    with pytest.raises(InputError, match=f"{name} is {told}.*same command"):
        read_recipe(Folder(run))


def test_damaged_shard_is_named_and_never_passed_over(run):
    (shard,) = (run / "episodes").iterdir()
    shard.write_bytes(shard.read_bytes()[:-20])
    with pytest.raises(OdqsError, match=f"{shard.name} is damaged"):
        list(EPISODES.read(Folder(run)))


def test_later_format_is_refused(run):
    (shard,) = (run / "episodes").iterdir()
    pq.write_table(pq.read_table(shard).replace_schema_metadata({"format_version": "99"}), shard)
    with pytest.raises(InputError, match="format 99"):
        list(EPISODES.read(Folder(run)))


def test_run_that_has_gone_silent_is_not_called_running(folder):
    folder.write("progress.json", Status(state="running", updated=1).model_dump_json().encode())
    assert read_status(folder).state == "killed"
