"""A program that was written against a release keeps working."""

import json
import logging
import pkgutil
import signal
from pathlib import Path

import pytest

import odqs_pipelines
from odqs import InputError, OdqsError
from odqs_pipelines.cli import main
from odqs_pipelines.interrupts import Terminated
from tests.jobs import ROOT
from tests.releases.surface import surface

PINNED = sorted(Path(__file__).parent.glob("*.json"))


@pytest.fixture(scope="module")
def now():
    return surface()


@pytest.fixture(params=PINNED, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def accepts(now, released):
    """Whether every call that fitted the released parameters still fits."""

    def names(parameters, *, ending="", positional=False):
        kept = [
            p for p in parameters.split() if p.endswith(ending) and not (positional and p[0] == "*")
        ]
        return [p.strip("*=") for p in kept]

    in_order = names(released, positional=True)
    optional, was_optional = ({*names(each, ending="=")} for each in (now, released))
    return (
        names(now, positional=True)[: len(in_order)] == in_order
        and {*names(released)} <= {*names(now)}
        and {*names(now)} - optional <= {*names(released)} - was_optional
    )


@pytest.mark.parametrize(
    ("now", "fits"),
    [
        ("a b= *c=", True),
        ("a= b= c= d= *e=", True),
        ("b= a= *c=", False),
        ("a *b= *c=", False),
        ("a b *c=", False),
        ("a b=", False),
        ("a b= *c= *d", False),
    ],
)
def test_only_a_wider_signature_counts_as_kept(now, fits):
    assert accepts(now, "a b= *c=") is fits


def test_every_name_key_and_column_is_still_there(now, released):
    assert set(released["names"]) - set(now["names"]) == set()


def test_every_function_and_command_takes_what_it_took(now, released):
    narrowed = {
        name: (before, after)
        for name, before in released["signatures"].items()
        if (after := now["signatures"].get(name)) is None or not accepts(after, before)
    }
    assert narrowed == {}


@pytest.mark.parametrize(
    "path",
    [
        "odqs.rendering:render",
        "odqs.grading.math:grade",
        "odqs.grading.math:reply_leaks",
        "odqs.episode:play_episode",
        "odqs.records:Episode",
        "odqs.curiosity.judging:Labelling",
        "odqs.environments.math:MathEnvironment",
        "odqs_pipelines.cli:main",
        "benchmarks.simulated:SimulatedEngine",
    ],
)
def test_path_that_a_manual_or_a_stored_recipe_names_still_imports(path):
    assert pkgutil.resolve_name(path).__name__ == path.partition(":")[2]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        (odqs_pipelines.Summary(complete=True), 0),
        (OdqsError("The disk is full."), 1),
        (InputError("No such key."), 2),
        (odqs_pipelines.Summary(complete=False), 3),
        (signal.SIGINT, 130),
        (signal.SIGTERM, 143),
    ],
)
def test_exit_status_tells_how_a_job_ended(monkeypatch, tmp_path, ending, status):
    def generate(*_, **__):
        if isinstance(ending, Exception):
            raise ending
        return signal.raise_signal(ending) if isinstance(ending, int) else ending

    monkeypatch.setattr(odqs_pipelines, "generate", generate)
    assert exit_status(monkeypatch, "run", "quickstart", "--out", str(tmp_path)) == status


def test_bad_usage_exits_with_2(monkeypatch):
    assert exit_status(monkeypatch, "status", str(ROOT), "--no-such-flag") == 2


def exit_status(monkeypatch, *arguments):
    log = logging.getLogger("odqs")
    for name, value in [("handlers", []), ("propagate", True), ("level", log.level)]:
        monkeypatch.setattr(log, name, value)
    monkeypatch.setattr(Terminated, "happened", False)
    monkeypatch.setattr("sys.argv", ["odqs", *arguments])
    with pytest.raises(SystemExit) as ending:
        main()
    return ending.value.code
