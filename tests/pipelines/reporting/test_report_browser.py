"""The page in headless Chromium, driven through the DevTools protocol on a pair of pipes."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import replace

import pytest

from odqs.core.records import Exchange, Flag
from tests.pipelines.reporting.test_quality import candidate, episode, turn
from tests.pipelines.reporting.test_report import page_of

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --remote-debugging-pipe"
)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


class Tab:
    def __init__(self, process):
        self.process, self.events, self.session = process, [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Log", "Runtime", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (message := self.receive()):
            pass
        return message["result"]

    def receive(self):
        data = bytearray()
        while (byte := self.process.stdout.read(1)) != b"\0":
            assert byte, "Chromium has exited"
            data += byte
        self.events.append(json.loads(data))
        return self.events[-1]

    def heard(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.heard("Page.loadEventFired"):
            self.receive()

    def run(self, script):
        outcome = self.call(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in outcome, outcome
        return outcome["result"].get("value")

    def texts(self, selector):
        return self.run(f"[...document.querySelectorAll({selector!r})].map(n => n.textContent)")

    def click(self, selector):
        self.run(f"document.querySelector({selector!r}).click()")

    def search(self, phrase):
        self.run("document.getElementById('search').focus(); document.activeElement.select()")
        self.call("Input.insertText", text=phrase)

    def choose(self, control, value):
        self.run(
            f"{{const menu = document.getElementById({control!r}); menu.value = {value!r};"
            "menu.dispatchEvent(new Event('input'))}"
        )


@contextmanager
def chromium(profile):
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [CHROMIUM, *FLAGS.split(), *as_root, f"--user-data-dir={profile}"]
    # Chromium reads commands from descriptor 3 and answers on 4.
    piped = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *command]
    with subprocess.Popen(piped, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Tab(process)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture
def show(tab, tmp_path):
    def show(episodes):
        (path := tmp_path / "report.html").write_text(page_of(episodes), encoding="utf-8")
        tab.open(path)

    return show


def three_episodes():
    pears = turn(
        0.1,
        candidate("Is it ripe?", 0.1, reply="It is green."),
        candidate("How many pears (in all)?", 0.9, reply="Six a layer."),
        candidate("Is it 18?", reply="Yes, 18.", leak=True, flags=(Flag.LEAK,)),
    )
    return [
        episode("pears", pears, final=0.9),
        episode("plums", turn(0, candidate("Why?", 1.0, reply="Six plums.")), reason="solved"),
        episode("figs", turn(0, candidate("Who?", 0.0), candidate("When?", 0.0))),
    ]


def test_a_turn_shows_its_assessment_its_lead_in_and_whose_question_won(tab, show):
    peers = replace(candidate("Why?", 0.9), origin="peer", lead_in="First, the layers")
    show([episode("t", replace(turn(0, peers), assessment=Exchange("I tried 9.", "Recount.")))])
    assert tab.texts(".before .said") == ["I tried 9.", "Recount.", "First, the layers"]
    assert tab.texts(".tags .tag") == ["followed", "the peer's"]


def test_candidates_stand_side_by_side_with_reply_score_and_flags(tab, show):
    show(three_episodes()[:1])
    assert tab.texts(".question") == ["How many pears (in all)?", "Is it ripe?", "Is it 18?"]
    assert tab.texts(".reply") == ["Six a layer.", "It is green.", "Yes, 18."]
    assert tab.texts(".score b") == ["0.90", "0.10"]
    assert tab.texts(".tags .tag") == [
        "chosen",
        "followed",
        "rejected",
        "the reply leaks the answer",
    ]
    tops = tab.run("[...document.querySelectorAll('.candidate')].map(n => n.offsetTop)")
    assert len(set(tops)) == 1


def test_search_finds_a_literal_phrase_in_any_case_and_marks_it(tab, show):
    show(three_episodes())
    tab.search("SIX")
    assert sorted(tab.texts(".id")) == ["pears", "plums"]
    tab.search("pears (in")
    assert (tab.texts(".id"), tab.texts("mark")) == (["pears"], ["pears (in"])
    tab.search(".*")
    assert (tab.texts(".id"), tab.texts("#found")) == ([], ["0 of 3"])


def test_filters_narrow_the_list_together(tab, show):
    show(three_episodes())
    assert tab.texts(".id")[0] == "pears"
    tab.choose("flag", "the reply leaks the answer")
    assert tab.texts(".id") == ["pears"]
    tab.choose("flag", "")
    tab.choose("ended", "played to the last turn")
    assert sorted(tab.texts(".id")) == ["figs", "pears"]
    tab.click("#paired")
    assert tab.texts(".id") == ["pears"]


def test_long_list_comes_a_page_at_a_time_and_opens_on_a_click(tab, show):
    show([episode(f"t{n}", turn(0, candidate("Why?", 0.5))) for n in range(25)])
    assert (len(tab.texts(".episode")), len(tab.texts(".turn"))) == (20, 1)
    tab.click("#more")
    assert len(tab.texts(".episode")) == 25
    assert tab.run("document.getElementById('more').hidden")
    tab.run(
        "new Promise((done) => { const last = document.querySelector('.episode:last-child');"
        "last.addEventListener('toggle', () => done()); last.firstChild.click() })"
    )
    assert len(tab.texts(".turn")) == 2


@pytest.mark.parametrize(
    "text",
    [
        "</script><script>window.ran = 1</script>",
        "<!--<script>",
        "<img src=x onerror='window.ran = 1'> &lt; \" {{ 7 * 7 }} \\u003c \u2028 \0 \u202e 🍐",
    ],
)
def test_model_text_stays_text(tab, show, text):
    show([episode(text, turn(0, candidate(text, 0.5, reply=text)), question=text)])
    assert tab.texts(".said") == [text] * 4
    assert tab.run("[window.ran, document.scripts.length, document.images.length]") == [None, 2, 0]


def test_page_loads_nothing_and_raises_nothing(tab, show):
    show(three_episodes())
    assert len(tab.heard("Network.requestWillBeSent")) == 1
    assert tab.heard("Log.entryAdded") + tab.heard("Runtime.exceptionThrown") == []


def test_policy_stops_any_other_script(tab, show):
    show(three_episodes())
    tab.run("document.body.append(make('script', '', 'window.ran = 1'))")
    assert tab.run("window.ran") is None
