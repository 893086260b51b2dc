import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from odqs.tasks import NOTES, Column, RowError, load_tasks


class Reader:
    keep = ()
    columns = (
        Column("question", ("problem", "prompt")),
        Column("answer", ("final_answer", "solution")),
        NOTES,
    )

    def read(self, row):
        if row["answer"] == "unreadable":
            raise RowError("the answer is unreadable.")
        return {"notes": "", **row}

    def logged_reply(self, row):
        return ""

    def forms(self, fields):
        return {"": fields}


@pytest.fixture
def reader():
    return Reader()


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write text, bytes or an Arrow table to a file in the working directory."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        if isinstance(content, pa.Table):
            buffer = io.BytesIO()
            pq.write_table(content, buffer, row_group_size=2, compression="zstd")
            content = buffer.getvalue()
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write


@pytest.fixture
def load(write, reader):
    return lambda name, content, **options: load_tasks(write(name, content), reader, **options)
