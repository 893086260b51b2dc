"""The tutorial, as a reader follows it: each block in order, as written, on the real models.

The test stands in for the reader in three places. ODQS is installed already, the review page is
sent the forms that its keys send, and the twenty tasks are made from the row that the page shows.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from tests.exported import rows_of
from tests.jobs import ROOT, started

BLOCKS = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text())
SHOWN = {language: text for language, text in BLOCKS if language in ("json", "text")}
TOWNS = ["Bath", "Derby", "Hull", "Ely", "Perth"]
DAYS = ["Monday", "Tuesday", "Friday", "Sunday"]


def steps():
    """Each command and each Python block, as a program's arguments."""
    for language, text in BLOCKS:
        if language == "python":
            yield [sys.executable, "-c", text]
        elif language == "sh":
            lines = re.split(r"(?<!\\)\n", text.strip())
            yield from (["sh", "-c", line] for line in lines if not line.startswith("pip install"))


def own_tasks():
    """Twenty rows like the tutorial's. Every third is complete."""
    for number, (town, day) in enumerate((town, day) for town in TOWNS for day in DAYS):
        start = f"{TOWNS[number % 4]} Parkway"
        text = SHOWN["json"].replace("Leeds", start).replace("York", town).replace("Friday", day)
        row = json.loads(text)
        if number % 3 == 0:
            row["question"] += f" I travel on {day}."
            del row["missing"], row["facts"]
        yield json.dumps(row) + "\n"


def review(job):
    """Accept one pair, reject the next and finish. Returns the rejected pair's id."""
    lines = (re.search(r"Open (http://127\.0\.0\.1:\S+)", line) for line in job.stdout)
    link = next(filter(None, lines))[1]
    browser, origin = build_opener(ProxyHandler({})), f"http://{urlsplit(link).netloc}"

    def send(**form):
        request = Request(link, urlencode(form).encode() or None, {"Origin": origin})
        with browser.open(request) as page:
            return page.read().decode()

    def pair_on(page):
        return re.search(r'name="accept" value="([^"]+)"', page)[1]

    second = pair_on(send(accept=pair_on(send())))
    send(reject=second)
    send(finish="")
    return second


def pair_ids(run):
    return {row["pair_id"] for row in rows_of(run, "dpo")}


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.model
@pytest.mark.timeout(3600)
def test_every_step_of_the_tutorial_runs_as_written(tmp_path):
    (tmp_path / "tasks.jsonl").write_text("".join(own_tasks()))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "HF_DATASETS_CACHE": str(tmp_path / "cache")}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}

    said = {}
    for step in steps():
        with started(*step, cwd=tmp_path, env=environment, **options) as job:
            if reviewed := re.match(r"odqs review (\S+)", step[-1]):
                before, rejected = pair_ids(tmp_path / reviewed[1]), review(job)
            said[step[-1]] = job.stdout.read()
            print(f"$ {step[-1]}\n{said[step[-1]]}")
            assert job.wait() == 0, step[-1]
        if reviewed:
            assert before - pair_ids(tmp_path / reviewed[1]) == {rejected}

    first_run = said["odqs run quickstart --out runs/quickstart"]
    for label in re.findall(
        r"(?m)^(?:One pair|Verdict|Tasks.*| +(?:chosen|rejected))", SHOWN["text"]
    ):
        assert label in first_run
    assert (tmp_path / "adapters/quickstart/adapter_model.safetensors").exists()
    (comparison,) = json.loads((tmp_path / "evals/after/eval.json").read_text())["comparisons"]
    assert comparison["name"] == "before"
    assert comparison["theirs"]["tasks"] > 0
    assert json.loads((tmp_path / "runs/mine/summary.json").read_text())["tasks"] == 20
