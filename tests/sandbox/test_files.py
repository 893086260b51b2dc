from contextlib import closing

from odqs.sandbox import Job, Sandbox


async def test_program_can_read_a_jobs_file_and_neither_write_it_nor_read_its_neighbour(tmp_path):
    given, other = tmp_path / "given", tmp_path / "other"
    given.write_text("rows")
    other.write_text("rows")

    def job(path, mode):
        source = f"def use():\n    open({str(path)!r}, {mode!r}).close()"
        return Job((source,), ("use",), "use()", (str(given),))

    with closing(Sandbox(isolate=True, seconds=5, memory_mb=256, workers=1)) as sandbox:
        assert not await sandbox.run(job(given, "r")._replace(files=()))
        assert await sandbox.run(job(given, "r"))
        assert not await sandbox.run(job(given, "a"))
        assert not await sandbox.run(job(other, "r"))
