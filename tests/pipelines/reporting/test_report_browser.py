"""The page in headless Chromium, driven through the DevTools protocol on a pair of pipes."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations

import pytest

from odqs.core.records import AgentStep, Answer, Ask, Exchange, Flag, Reply, ToolCall, Usage, Work
from odqs.core.scores import Score
from odqs.core.statistics import Estimate
from odqs.curiosity import CURIOSITY, GROUPS, QUESTION_TYPES, UNKNOWN
from odqs_pipelines.results.summary import Curiosity, OfType
from odqs_pipelines.results.wording import meaning
from tests.pipelines.reporting.test_quality import (
    candidate,
    episode,
    quality_of,
    sound,
    turn,
)
from tests.pipelines.reporting.test_report import audit_of, page_of
from tests.pipelines.reporting.test_verdict import from_one_reply, leads, rival

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --remote-debugging-pipe "
    # Back then loads the page afresh, as it does once a browser has let go of it.
    "--disable-back-forward-cache"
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

    def press_enter(self):
        key = {"key": "Enter", "windowsVirtualKeyCode": 13}
        self.call("Input.dispatchKeyEvent", type="keyDown", text="\r", **key)
        self.call("Input.dispatchKeyEvent", type="keyUp", **key)

    def back(self):
        history = self.call("Page.getNavigationHistory")
        self.events.clear()
        entry = history["entries"][history["currentIndex"] - 1]
        self.call("Page.navigateToHistoryEntry", entryId=entry["id"])
        while not self.heard("Page.loadEventFired"):
            self.receive()
        self.run("new Promise((done) => setTimeout(done, 300))")

    def resize(self, width, height=800):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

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
    def show(episodes, overrides=None, **counts):
        page = page_of(episodes, overrides, **counts)
        (path := tmp_path / "report.html").write_text(page, encoding="utf-8")
        tab.open(path)

    tab.resize(1200)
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
    peers = replace(
        candidate("Why?", 0.9), origin="peer", action=Ask("Why?", lead_in="First, the layers")
    )
    show([episode("t", replace(turn(0, peers), assessment=Exchange("I tried 9.", "Recount.")))])
    assert tab.texts(".before .text") == ["I tried 9.", "Recount.", "First, the layers"]
    assert tab.texts(".tags .tag") == ["followed", "from the peer"]


def test_an_agents_steps_are_shown_as_text(tab, show):
    step = AgentStep(ToolCall("run_sql", '{"query": "</script><b>"}'), "<img src=x>")
    show([episode("t", replace(turn(0, candidate("Why?", 0.9)), work=Work((step,))))])
    assert tab.texts(".before .text") == ['run_sql(query="</script><b>")', "<img src=x>"]


def test_logged_answer_is_marked_and_kept_columns_are_shown(tab, show):
    logged = replace(candidate("", 1.0), origin="logged", action=Answer("18"), replies=())
    own = replace(
        candidate("I can answer now.", 0.1),
        origin="rule",
        action=Answer("I can answer now."),
        replies=(),
    )
    played = episode("t", replace(turn(0, logged, own), best=0, followed=1))
    kept = replace(played, kept={"product": '"<b>router</b>"'})
    show([kept], {"tasks.keep": ["product"]})
    assert tab.texts(".cell") == ["product: <b>router</b>"]
    assert tab.texts(".tags .tag") == [
        "chosen",
        "from your logs",
        "rejected",
        "followed",
        "offered in every turn",
    ]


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
    tab.click("summary")
    tops = tab.run("[...document.querySelectorAll('.candidate')].map(n => n.offsetTop)")
    assert len(set(tops)) == 1


@pytest.mark.parametrize(
    "text",
    [
        "</script><script>window.ran = 1</script>",
        "<!--<script>",
        "<img src=x onerror='window.ran = 1'> &lt; \" {{ 7 * 7 }} \\u003c \u2028 \0 \u202e 🍐",
    ],
)
def test_model_text_stays_text(tab, show, text):
    asked = turn(0, candidate(text, 0.5, reply=text), candidate(f"{text}?", 0.1, reply=text))
    show([episode(text, asked, question=text)])
    text = text.replace("\0", "")  # HTML has no way to write a NUL.
    assert tab.texts(".episode .text") == [text] * 4 + [f"{text}?", text]
    assert tab.texts(".example .text")[:3] == [text] * 3
    assert tab.run("[window.ran, document.scripts.length, document.images.length]") == [None, 0, 0]


def test_page_loads_nothing_and_raises_nothing(tab, show):
    show(three_episodes())
    assert len(tab.heard("Network.requestWillBeSent")) == 1
    assert tab.heard("Log.entryAdded") + tab.heard("Runtime.exceptionThrown") == []


def test_policy_stops_any_script(tab, show):
    show(three_episodes())
    tab.run("document.body.appendChild(document.createElement('script')).append('window.ran = 1')")
    assert tab.run("window.ran") is None


def test_the_verdict_is_the_first_line(tab, show):
    show(leads(19, confidence=0.53), {"pairs.min_confidence": 0.5})
    first = tab.run("document.body.innerText").splitlines()[0]
    assert first.startswith("Do not train on this data. The confidence is under 70% in 19 of 19")


def test_the_first_screen_has_the_next_step_and_three_pairs(tab, show):
    call = replace(candidate("", 0.1), action=ToolCall("book", '{"guests": 2}'), replies=())
    asked = turn(0, candidate("How many guests?", 0.9, reply="Seven."), call)
    show([episode(f"t{n}", asked, question=f"Book table {n}.") for n in range(5)])
    assert tab.texts("#next") == ["Next: Play more tasks."]
    assert len(set(tab.texts(".request"))) == 3
    assert tab.texts(".is-chosen .text")[:2] == ["How many guests?", "Seven."]
    assert tab.texts(".is-rejected .call") == ["book(guests=2)"] * 3
    assert tab.run("document.getElementById('examples').getBoundingClientRect().bottom") < 800


def test_a_tie_beside_a_higher_score_is_not_called_the_same_score(tab, show):
    few, many = (
        replace(candidate(f"{samples}?"), score=Score.of("fixed", [1, 0, 0, 0] * (samples // 4), 5))
        for samples in (8, 32)
    )
    show([episode("t", turn(0, many, few))])
    best, other = map(float, tab.texts(".score b"))
    assert best < other
    assert "did equally well" in tab.texts(".why")[1]
    assert "same score" not in tab.texts("#episodes")[0]


def test_every_candidate_says_why_it_is_in_a_pair_or_not(tab, show):
    mixed = turn(
        0.1,
        rival("Close?", 0.8004, 0.99),
        rival("Unsure?", 0.5, 0.9496),
        rival("Both?", 0.85, 0.6),
        rival("Worse?", 0.2, 0.995),
        candidate("Best?", 0.9),
        candidate("Same?", 0.9),
        replace(candidate("Peer?", 0.1), origin="peer"),
        candidate("Again?", flags=(Flag.DUPLICATE,)),
    )
    no_gain = turn(0.9, candidate("Why?", 0.6), rival("Who?", 0.1, 0.99))
    show([episode("t", mixed, no_gain, turn(0, candidate("Alone?", 0.5)))])
    close, unsure = meaning("small_margin"), meaning("low_confidence")

    def best(pairs):
        return f"This is the turn's best candidate. It is chosen in {pairs}."

    def behind(margin, confidence, why=None):
        figures = f"The margin is {margin}, and the confidence is {confidence}%."
        return f"{figures} There is no pair: {why}." if why else figures

    assert list(zip(tab.texts(".question"), tab.texts(".why"), strict=True)) == [
        ("Best?", best("1 pair")),
        ("Same?", behind("0.00", 100, "the two candidates did equally well")),
        ("Both?", behind("0.05", 60, f"{close}; {unsure}")),
        ("Close?", behind("0.10", 99, close)),
        ("Unsure?", behind("0.40", 95, unsure)),
        ("Worse?", behind("0.70", 99.5)),
        ("Peer?", behind("0.80", 100, "a peer's question is never the rejected side")),
        ("Again?", "This candidate was dropped before it was ranked."),
        ("Why?", best("0 pairs")),
        ("Who?", behind("0.50", 99, "the best question does not raise the score")),
        ("Alone?", best("0 pairs")),
    ]


@pytest.mark.parametrize(
    ("rules", "why"),
    [
        ({"pairs.max_per_task": 1}, "as pairs.max_per_task allows"),
        (
            {"pairs.rule": "best_vs_worst"},
            "pairs.rule pairs the best candidate only with the worst",
        ),
    ],
)
def test_a_sure_lead_that_a_rule_leaves_out_names_the_rule(tab, show, rules, why):
    three = turn(0, candidate("Why?", 0.9), candidate("Who?", 0.5), candidate("When?", 0.1))
    show([episode("t", three)], rules)
    assert tab.texts(".why")[1].endswith(f"{why}.")


def test_the_best_stands_first_and_a_random_follow_says_so(tab, show):
    luckier = turn(0, candidate("Lucky?", 0.9), candidate("Steady?", 0.8))
    show([episode("t", replace(luckier, best=1))], {"dialogue.explore": 0.5})
    assert tab.texts(".question") == ["Steady?", "Lucky?"]
    assert [tags.strip() for tags in tab.texts(".tags")] == ["", "followed"]
    assert "The margin is -0.10" in tab.texts(".why")[1]
    assert "need not have the highest score" in tab.texts("#episodes")[0]
    assert "at times picked at random" in tab.texts("#episodes")[0]


def test_of_several_replies_the_typical_one_is_shown(tab, show):
    replies = Reply("It is 18.", leak="states it", scored=False), Reply("Typical."), Reply("Poor.")
    show([episode("t", turn(0, replace(candidate("Why?", 0.5), replies=replies)))])
    assert tab.texts(".reply") == ["Typical."]


def test_pairs_from_one_reply_say_so(tab, show):
    show(leads(2) + from_one_reply(leads(1, name="single")))
    assert sum("one reply" in why for why in tab.texts(".rejected .why")) == 1


def many_types():
    wide = Estimate(value=-0.004, low=-0.25, high=0.9996)
    row = OfType(questions=123_456, tasks=99, gain=wide)
    return Curiosity(
        judge="judge",
        usd=0,
        questions=124_000,
        unlabelled=0,
        curiosity=dict.fromkeys((*GROUPS, *CURIOSITY, UNKNOWN), row),
        question_types=dict.fromkeys((*QUESTION_TYPES, UNKNOWN), row),
    )


def overlap(one, other):
    sides = (("left", "right"), ("top", "bottom"))
    return all(one[low] < other[high] and other[low] < one[high] for low, high in sides)


@pytest.mark.parametrize("width", [360, 720, 910])
def test_nothing_is_cut_off_and_labels_can_be_read(tab, show, width):
    used = Usage(9, 123_456_789, 1_000, 9_999, seconds=99_999, usd=1234.5)
    long = [replace(episode(f"t{n}", *sound(n) * 10), usage={"reply": used}) for n in range(12)]
    long = [replace(one, kept={"product": json.dumps("wide" * 30)}) for one in long]
    keys = {"teacher.prices": {"input": 1, "output": 2}, "dialogue.turns": 20}
    keys |= {"tasks.keep": ["product"], "dialogue.may_answer": True}
    quality = quality_of(long, keys).model_copy(update={"curiosity": many_types()})
    show(long, keys, quality=quality, audit=audit_of(240, 70, 100))
    tab.resize(width)
    tab.run("document.querySelectorAll('details').forEach(n => n.open = true)")

    boxes = "html, section, .tiles div, .example, .candidate"
    boxes = f"[...document.querySelectorAll({boxes!r})]"
    assert tab.run(f"{boxes}.filter(n => n.scrollWidth > n.clientWidth).map(n => n.id)") == []
    plots = tab.run(
        "[...document.querySelectorAll('.plot')].map(plot => [...plot.querySelectorAll('text')]"
        ".map(n => n.getBoundingClientRect().toJSON()))"
    )
    assert len(plots) == 1
    for labels in plots:
        assert all(a["height"] >= 11 and 0 <= a["left"] < a["right"] <= width for a in labels)
        assert not any(overlap(a, b) for a, b in combinations(labels, 2))


def test_a_share_short_of_all_is_not_shown_as_all(tab, show):
    audit = audit_of(1, 199, 200)
    show(leads(1, 0.998, 0.002, confidence=0.9995), audit=audit)
    assert "99.5% (97% to >99.9%)" in tab.texts("#audit")[0]
    assert tab.texts(".score b") == ["0.998", "0.002"]
    assert "100%" not in str(tab.texts("header, .episode"))


def test_with_no_pairs_no_audit_is_suggested(tab, show):
    show(leads(3, other=0.6))
    assert not re.search("odqs audit|not audited", tab.run("document.body.innerText"))
