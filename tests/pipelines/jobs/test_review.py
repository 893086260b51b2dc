"""`odqs review`: by a file, by a model, and on the page, over HTTP and in a browser."""

import json
import queue
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from odqs import InputError, OdqsError
from odqs.core.messages import with_steps
from odqs.core.records import AgentStep, ToolCall
from odqs.storage.folder import Folder
from odqs_pipelines import publish, review
from odqs_pipelines.jobs.export.decisions import Review, add_reviews, read_reviews
from odqs_workers.slots import outcome_of
from tests.exported import asked, card_of, command, episode_of, rows_of, run_of, turn_of
from tests.pipelines.reporting.test_report_browser import CHROMIUM, chromium
from tests.stage import LocalGroup, Scripted

TRAIN = {"splits": {"train": 1}}
MARKUP = "<img src=x onerror=\"document.title='run'\"></p><script>document.title='run'</script>"


def run_with(path, count):
    """Each task has one pair, and a later task's pair is surer."""
    episodes = []
    for n in range(count):
        bad = asked(f"Bad {n}?", 0)
        bad = replace(bad, score=replace(bad.score, confidence=0.95 + n / 2000))
        episodes.append(episode_of(f"t{n}", turn_of(asked(f"Good {n}?", 10), bad)))
    return run_of(path, episodes, TRAIN)


def ids_in(run):
    return [row["pair_id"] for row in rows_of(run, "dpo")]


def line(pair_id, accept, **more):
    return json.dumps({"pair_id": pair_id, "accept": accept, **more})


def test_imported_decisions_apply_and_are_not_passed_off_as_peoples(tmp_path, capsys):
    run = run_with(tmp_path / "run", 3)
    first, second, third = ids_in(run)
    lines = [line(first, False, model=None, imported=False), "", line(second, True, note="Fine.")]
    (file := tmp_path / "decisions.jsonl").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    status, said = command(capsys, "review", run, "--import", file)

    assert (status, ids_in(run)) == (0, [second, third])
    assert "whose decisions were imported, accepted 1 of 2" in said
    card = card_of(run)[1]
    assert "whose decisions were imported, reviewed 2" in card
    assert "No person is known to have checked them" in card
    assert "People" not in card + said

    add_reviews(Folder(run), [Review(pair_id=third, accept=False)])
    file.write_text(f"{line(first, True)}\n{line(third, True)}")
    review(run, import_file=file)
    assert ids_in(run) == [first, second]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (line("nope", True), 'line 2: .* no pair "nope"'),
        ('{"pair_id": "ID", "accept": "no"}', "line 2: this is no decision"),
        ('{"pair_id": "ID"}', "line 2: this is no decision"),
        ("ID,true", "line 2: this is no decision"),
    ],
)
def test_one_bad_line_stores_nothing(tmp_path, bad, message):
    (pair_id,) = ids_in(run := run_with(tmp_path / "run", 1))
    (file := tmp_path / "in.jsonl").write_text(
        f"{line(pair_id, False)}\n{bad}".replace("ID", pair_id)
    )
    with pytest.raises(InputError, match=message):
        review(run, import_file=file)
    assert read_reviews(Folder(run)) == []


@pytest.fixture
def judge(monkeypatch):
    """It prefers the bad side of task 0, the first side of task 1, and else the good side."""

    def say(request, i):
        quality, task = re.search(
            r'Message A: "(\w+) (\d+)', request.messages[0]["content"]
        ).groups()
        if task in engine.fails:
            raise ConnectionError("down")
        return "Better: A" if task == "1" or (quality == "Good") != (task == "0") else "Better: B"

    @contextmanager
    def group(models, build, *_):
        local, worker = LocalGroup(), build({"judge": engine})
        local.apply = lambda function, item, _: outcome_of(function(item, worker))
        yield local

    engine = Scripted(say, reads=False)
    engine.fails = ()
    monkeypatch.setattr("odqs_workers.group.actor_group", group)
    return engine


def test_a_model_reviews_blind_in_both_orders_and_leaves_peoples_decisions(tmp_path, judge):
    ids = ids_in(run := run_with(tmp_path, 4))
    add_reviews(Folder(run), [Review(pair_id=ids[3], accept=False)])
    summary = review(run, judge="org/critic")

    assert ids_in(run) == ids[1:3]
    counts = [(each.model, each.accepted, each.rejected) for each in summary.reviews]
    assert counts == [(None, 0, 1), ("org/critic", 1, 1)]
    assert "The model org/critic accepted 1 of 2" in summary.verdict.why
    prompts = [request.messages[0]["content"] for request in judge.requests]
    assert len(prompts) == 6
    assert not re.search(r"(?i)chosen|rejected|score|0\.\d", "".join(prompts))


def test_a_models_review_keeps_what_it_decided_and_goes_on(tmp_path, judge):
    ids = ids_in(run := run_with(tmp_path, 3))
    judge.fails = ("2",)
    with pytest.raises(OdqsError, match=r"1 pair\(s\) were not reviewed"):
        review(run, judge="critic")
    assert ids_in(run) == ids[1:]

    judge.fails, judge.requests = (), []
    assert review(run, judge="critic").reviews[0].accepted == 1
    assert not any("Good 0" in str(request.messages) for request in judge.requests)


@pytest.mark.ray
def test_a_model_reviews_a_sample_on_real_actors(tmp_path, embedded_ray):
    ids = ids_in(run := run_with(tmp_path, 5))
    review(run, judge="critic", pairs=2, overrides={"judge.engine": f"{__name__}:PrefersGood"})
    assert {(r.pair_id, r.accept) for r in read_reviews(Folder(run))} == {
        (pair_id, True) for pair_id in sorted(ids)[:2]
    }


class PrefersGood(Scripted):
    def __init__(self, setup):
        super().__init__(lambda r, i: "A" if 'A: "Good' in r.messages[0]["content"] else "B")

    async def check(self):
        pass


class Client:
    def __init__(self, link, ending):
        self.link, self.ending, self.url = link, ending, urlsplit(link)

    def send(self, body=None, path=None, **headers):
        """The status and the text of the response. A header that is None is left out."""
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        headers = {"Origin": f"http://{self.url.netloc}", **form, **headers}
        connection = HTTPConnection(self.url.netloc)
        sent = {name: value for name, value in headers.items() if value}
        connection.request("POST" if body else "GET", path or self.url.path, body, sent)
        with connection.getresponse() as response:
            status, text = response.status, response.read().decode()
        connection.close()
        return status, text

    def decide(self, action):
        pair_id = re.search(r'id="pair">(\w+)', self.send()[1])[1]
        assert self.send(f"{action(pair_id)}={pair_id}")[0] == 303
        return pair_id


@pytest.fixture
def serve(monkeypatch):
    printed = queue.Queue()
    monkeypatch.setattr(
        "odqs_pipelines.jobs.review.page.console", SimpleNamespace(print=printed.put)
    )

    @contextmanager
    def serve(run):
        with ThreadPoolExecutor(1) as thread:
            ending = thread.submit(review, run)
            ending.add_done_callback(printed.put)
            client = Client(re.search(r"http\S+", printed.get(timeout=100))[0], ending)
            try:
                yield client
            finally:
                if not ending.done():
                    client.send("finish=")

    return serve


def test_only_the_page_can_read_or_decide(tmp_path, serve):
    (pair_id,) = ids_in(run := run_with(tmp_path, 1))
    with serve(run) as page:
        reject, elsewhere = f"reject={pair_id}", f"example.test:{page.url.port}"
        refused = [
            page.send(path="/"),
            page.send(Host=elsewhere),
            page.send(reject, path="/guess"),
            page.send(reject, Origin=None),
            page.send(reject, Origin="null"),
            page.send(reject, Origin="http://127.0.0.1:1"),
            page.send(reject, Host=elsewhere, Origin=f"http://{elsewhere}"),
        ]
        assert {status for status, _ in refused} == {403}
        assert page.send("reject=nope")[0] == 400
        assert page.send(path=f"{page.url.path}?{reject}")[0] == 403
        with pytest.raises(InputError, match="Choose another"):
            review(run, port=page.url.port)
    assert read_reviews(Folder(run)) == []


def test_the_share_accepted_rests_on_the_random_sample_alone(tmp_path, serve):
    ids = ids_in(run := run_with(tmp_path, 80))
    sample = sorted(ids)[: next(n for n in range(6, 80) if sorted(ids)[n] not in ids[:20])]
    with serve(run) as page:
        shown = []
        while not {*sample, *ids[:6]} <= set(shown):
            shown.append(page.decide(lambda pair_id: "accept" if pair_id in sample else "reject"))
        assert shown[:2] == [ids[0], sample[0]]
        assert f"sample of {len(sample)} pairs, you accepted <b>100%" in page.send()[1]
        # A decision counts before the review ends.
        left = 80 - len(shown) + len(sample)
        assert publish(run, "me/data", dry_run=True).rows["dpo"] == {"train": left}
    (people,) = page.ending.result().reviews
    assert (people.share_accepted.value, people.rejected) == (1, 80 - left)
    assert len(ids_in(run)) == left < 80


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_keys_accept_reject_and_undo_in_a_browser_and_texts_stay_text(tmp_path, serve):
    turn = turn_of(asked(f"Which {MARKUP}?", 10, reply=MARKUP), asked(f"{'x' * 300}?", 0))
    step = AgentStep(ToolCall("look_up", json.dumps({"order": MARKUP})), MARKUP)
    turn = replace(turn, prompt=tuple(with_steps(turn.prompt, [step])))
    tools = json.dumps(
        [{"type": "function", "function": {"name": "look_up", "description": MARKUP}}]
    )
    episodes = [replace(episode_of(f"{MARKUP}{n}", turn), tools=tools) for n in range(2)]
    run = run_of(tmp_path / "run", episodes, TRAIN)

    with serve(run) as page, chromium(tmp_path / "profile") as tab:

        def press(key):
            tab.events.clear()
            tab.call("Input.dispatchKeyEvent", type="keyDown", key=key, text=key)
            while not tab.heard("Page.loadEventFired"):
                tab.receive()
            return [(r.pair_id, r.accept) for r in read_reviews(Folder(run))]

        tab.open(SimpleNamespace(as_uri=lambda: page.link))
        assert tab.heard("Log.entryAdded") == []
        assert tab.run("[document.title, document.images.length]") == ["ODQS review", 0]
        assert tab.texts(".is-chosen .text") == [f"Which {MARKUP}?", MARKUP]
        offered, _, call, result = tab.texts("#conversation .text")
        assert ("look_up" in offered, call, result) == (True, f'look_up(order="{MARKUP}")', MARKUP)
        for width in (360, 1280):
            tab.resize(width)
            assert tab.run("document.documentElement.scrollWidth") <= width

        (first,) = tab.texts("#pair")
        assert press("a") == [(first, True)]
        assert press("u") == []
        assert press("r") == [(first, False)]
        (second,) = tab.texts("#pair")
        assert press("A") == [(first, False), (second, True)]
        assert "sample of 2 pairs, you accepted 50%" in tab.texts("#accepted")[0]
        tab.click("#finish")
        assert "People accepted 1 of 2" in page.ending.result(timeout=100).verdict.why
    assert ids_in(run) == [second]
