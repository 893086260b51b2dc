import gzip
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import datasets
import fsspec
import pyarrow as pa
import pytest

from odqs.core.errors import InputError
from odqs.tasks import is_hub_id, read_rows

CARD = """---
configs:
- config_name: main
  data_files:
  - {split: train, path: train.parquet}
  - {split: test, path: test.parquet}
---
"""


def column(source, **options):
    return [row.values["a"] for row in read_rows(source, **options)]


@pytest.fixture(autouse=True)
def hub(write, tmp_path, monkeypatch):
    """A Hub that holds `owner/sums`. It lists the ids that it was asked for."""
    write("hub/owner/sums/README.md", CARD)
    write("hub/owner/sums/train.parquet", pa.table({"a": [1, 2]}))
    write("hub/owner/sums/test.parquet", pa.table({"a": [3]}))
    load_dataset, asked = datasets.load_dataset, []

    def load_locally(source, *args, **options):
        if not Path(source).is_dir():
            asked.append(source)
            source = str(tmp_path / "hub" / source)
        return load_dataset(source, *args, cache_dir=str(tmp_path / "cache"), **options)

    monkeypatch.setattr(datasets, "load_dataset", load_locally)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    return asked


@pytest.fixture
def web(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("source", ["openai/gsm8k", "AI-MO/NuminaMath-1.5", "a/b_c-v0.1"])
def test_owner_and_name_is_a_hub_id(source):
    assert is_hub_id(source)


@pytest.mark.parametrize(
    "source", ["gsm8k", "data/t.jsonl", "data/t.jsnol", "./data", "/a/b", "a/b/c", "a/*", "s3://a"]
)
def test_a_path_is_no_hub_id(source):
    assert not is_hub_id(source)


def test_a_hub_dataset_is_read_by_subset_and_split(hub):
    [row] = read_rows("owner/sums", subset="main", split="test")
    assert row == ("owner/sums (main, test), row 1", {"a": 3})
    assert hub == ["owner/sums"]


@pytest.mark.parametrize(
    ("options", "named"), [({"subset": "mian"}, "main"), ({"split": "dev"}, "train")]
)
def test_a_wrong_subset_or_split_names_the_right_ones(options, named):
    with pytest.raises(InputError, match=rf"(?s)'{named}'.*Check tasks.source, tasks.subset"):
        column("owner/sums", **options)


def test_a_dataset_folder_shows_its_edits(write):
    assert column("hub/owner/sums") == [1, 2]
    write("hub/owner/sums/train.parquet", pa.table({"a": [4]}))
    assert column("hub/owner/sums") == [4]


@pytest.mark.parametrize("source", ["taks.csv", "data/taks.csv", "data/tasks.cvs", "data/tasks"])
def test_a_mistyped_file_is_missing_and_never_sought_on_the_hub(write, hub, source):
    write("data/tasks.csv", "a\n1\n")
    with pytest.raises(InputError, match=f"^{source}: no such file"):
        column(source)
    assert hub == []


def test_a_plain_folder_suggests_a_glob(write):
    write("data/math/tasks.csv", "a\n1\n")
    with pytest.raises(InputError, match=r"such as data/math/\*"):
        column("data/math")


def test_a_glob_reads_visible_files_in_name_order(write, tmp_path):
    write("data/2.jsonl.gz", gzip.compress(b'{"a": "2"}'))
    write("data/1.csv", "a\n1\n")
    write("data/._1.csv", b"\0\5")
    write("data/old/3.csv", "a\n3\n")
    assert list(read_rows("data/*")) == [
        (f"{tmp_path}/data/1.csv, line 2", {"a": "1"}),
        (f"{tmp_path}/data/2.jsonl.gz, line 1", {"a": "2"}),
    ]


def test_a_glob_that_matches_nothing_is_refused():
    with pytest.raises(InputError, match="no file matches"):
        column("data/*.csv")


def test_brackets_in_a_real_name_are_no_glob(write):
    assert column(write("tasks [1].csv", "a\n1\n")) == ["1"]


def test_subset_and_split_do_not_apply_to_a_file(write):
    assert column(write("t.csv", "a\n1\n"), subset="main", split="test") == ["1"]


def test_parquet_can_be_gzipped(write):
    parquet = Path(write("t.parquet", pa.table({"a": [1, 2, 3]}))).read_bytes()
    assert column(write("t.parquet.gz", gzip.compress(parquet))) == [1, 2, 3]


def test_a_glob_works_in_any_filesystem(tmp_path):
    folder = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe({f"{folder}/1.csv": b"a\n1\n", f"{folder}/2.csv": b"a\n2\n"})
    assert column(f"{folder}/*.csv") == ["1", "2"]


def test_a_signed_url_is_read_and_its_query_is_not_shown(write, web):
    write("t.csv", "a\n1\n")
    assert list(read_rows(f"{web}/t.csv?key=secret")) == [(f"{web}/t.csv, line 2", {"a": "1"})]
    with pytest.raises(InputError, match=r"/u\.csv: no such file") as error:
        column(f"{web}/u.csv?key=secret")
    assert "secret" not in str(error.value)


def test_a_large_file_is_read_from_a_server_that_sends_only_whole_files(write, web):
    write("t.csv", "a\n" + f"{'x' * 10_000}\n" * 1200)
    assert len(column(f"{web}/t.csv")) == 1200


def test_an_unknown_protocol_is_bad_input():
    with pytest.raises(InputError, match=r"^s4://b/t.csv: cannot be read"):
        column("s4://b/t.csv")
