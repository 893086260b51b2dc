"""Requests a second against a quick local server: a whole ODQS job, and two other generators.

The server answers at once, so the figure is each tool's own cost. ODQS plays real episodes, and
the others send as many independent requests, of its mean length and number of samples.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks import rivals
from benchmarks.simulated import puzzle, write_tasks
from benchmarks.table import Figure, show
from odqs.core.records import Usage
from odqs_pipelines import generate


@contextmanager
def serving() -> Iterator[str]:
    """The base URL of a server that shares no interpreter with a client."""
    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.server"],
        cwd=Path(__file__).parents[1],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        assert server.stdout
        yield server.stdout.readline().strip()


def rate(url: str, requests: int) -> float:
    """Over the last `requests` arrivals, which leaves out the probes that tools start with."""
    connection = HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", "/v1/stats")
    arrivals: list[float] = json.load(connection.getresponse())
    connection.close()
    if not 0 <= len(arrivals) - requests <= 2:
        raise RuntimeError(f"The server saw {len(arrivals)} requests, not {requests}.")
    return (requests - 1) / (arrivals[-1] - arrivals[-requests])


def run_job(url: str, folder: Path, tasks: int) -> Usage:
    """What the episodes of a job at the default settings used."""
    role = {"engine": "openai", "base_url": url, "api_key_env": "NO_KEY"}
    recipe = {
        "tasks": {"kind": "math", "source": str(write_tasks(folder / "tasks.jsonl", tasks))},
        "student": {"model": "simulated-student", **role},
        "teacher": {"model": "simulated-teacher", **role},
    }
    summary = generate(recipe, out=folder / "run")
    if not summary.complete:
        raise RuntimeError(f"The job did not finish: {dict(summary.why_failed)}")
    return sum(summary.usage_by_step.values(), Usage())


def write_chats(path: Path, like: Usage) -> Path:
    # The server counts a token for every four characters.
    length = 4 * like.prompt_tokens // like.requests
    texts = (puzzle(n)["question"] + " Think it over." * length for n in range(like.requests))
    path.write_text(json.dumps([[{"role": "user", "content": text[:length]}] for text in texts]))
    return path


def measure(tasks: int = 230) -> Iterator[Figure]:
    rivals.install()
    theirs = {}
    with serving() as url, tempfile.TemporaryDirectory() as scratch:
        used = run_job(url, Path(scratch), tasks)
        ours = rate(url, used.requests)
        chats = write_chats(Path(scratch, "chats.json"), used)
        for rival in rivals.SCRIPTS:
            rivals.send(rival, url, chats, round(used.samples / used.requests))
            theirs[rival] = rate(url, used.requests)
    for rival, beside in theirs.items():
        yield Figure(
            f"Requests a second over {used.requests:,}, beside {rival}",
            ours,
            beside,
            at_least=1 if beside == max(theirs.values()) else None,
        )


if __name__ == "__main__":
    show(measure())
