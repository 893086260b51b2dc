"use strict";
// Model text reaches the page only as text nodes, through `append`.

const PAGE = 20;
const byId = (id) => document.getElementById(id);
const episodes = JSON.parse(byId("sample").textContent).sort((a, b) => !a.pairs - !b.pairs);
const candidatesOf = (episode) => episode.turns.flatMap((turn) => turn.candidates);
const fixed = (value) => value.toFixed(2);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

let sought = null;
let waiting = [];

function make(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function marked(className, text) {
  const parts = sought ? text.split(sought) : [text];
  return make("span", `said ${className}`, ...parts.map((p, i) => (i % 2 ? make("mark", "", p) : p)));
}

function scoreView({ value, samples, correct, confidence }, baseline) {
  const gain = value - baseline;
  const meter = make("div", "meter", make("div", ""));
  meter.firstChild.style.width = `${100 * Math.max(0, value)}%`;
  const facts = [`${gain < -0.005 ? "−" : "+"}${fixed(Math.abs(gain))}`];
  if (samples) facts.push(`${correct}/${samples} right`);
  const sure = samples && confidence !== null && `${Math.floor(100 * confidence)}% sure that it trails`;
  const figures = [make("b", "", fixed(value)), " ", make("small", "", facts.join(" · "))];
  return make("div", "score", ...figures, meter, sure && make("small", "", sure));
}

function candidateView(candidate, turn, followed) {
  const { score, side, flags, replies, origin, types } = candidate;
  const tags = [
    side && make("span", `tag ${side}`, side),
    followed && make("span", "tag", "followed"),
    origin !== "student" && make("span", "tag", origin === "peer" ? "the peer's" : "always offered"),
    ...types.map((type) => make("span", "tag type", type.replace("_", " "))),
    ...flags.map((flag) => make("span", "tag flag", flag)),
  ];
  return make(
    "article",
    `candidate ${side ?? ""} ${score ? "" : "dropped"}`,
    score && scoreView(score, turn.baseline),
    make("div", "tags", ...tags),
    marked("question", candidate.question),
    ...replies.map((reply) => marked(reply.leak ? "reply leak" : "reply", reply.text)),
  );
}

function turnView(turn, index) {
  const cards = turn.candidates
    .map((candidate, i) => [candidate.score?.value ?? -1, candidateView(candidate, turn, i === turn.followed)])
    .sort(([a], [b]) => b - a)
    .map(([, card]) => card);
  const heading = make("h3", "", `Turn ${index + 1} `, make("small", "", `baseline ${fixed(turn.baseline)}`));
  const [attempts, feedback] = turn.assessment;
  const before = [
    attempts && make("div", "before", make("b", "", "Assessment"), marked("", attempts), marked("reply", feedback)),
    turn.leadIn && make("div", "before", make("b", "", "Reasoning so far"), marked("", turn.leadIn)),
  ];
  return make("div", "turn", heading, ...before, make("div", "candidates", ...cards));
}

function episodeView(episode, open) {
  const { turns, start, final } = episode;
  const facts = [
    episode.play && `play ${episode.play}`,
    counted(turns.length, "turn"),
    counted(episode.pairs, "pair"),
    final !== null && `${fixed(start)} → ${fixed(final)}`,
    episode.method,
    episode.ended,
  ];
  const about = make("small", "", marked("id", episode.id), " · ", facts.filter(Boolean).join(" · "));
  const view = make("details", "episode", make("summary", "", about, marked("task", episode.task)));
  // Turns are built on first opening, which keeps typing in the search box quick.
  const fill = () => view.open && view.children.length === 1 && view.append(...turns.map(turnView));
  view.addEventListener("toggle", fill);
  view.open = open;
  fill();
  return view;
}

function matches(episode) {
  const [flag, ended] = [byId("flag").value, byId("ended").value];
  const candidates = candidatesOf(episode);
  const said = candidates.flatMap((c) => [c.question, ...c.types.map((type) => type.replace("_", " ")), ...c.replies.map((reply) => reply.text)]);
  return (
    (!byId("paired").checked || episode.pairs > 0) &&
    (!ended || episode.ended === ended) &&
    (!flag || candidates.some((candidate) => candidate.flags.includes(flag))) &&
    (!sought || [episode.id, episode.task, ...said].some((text) => sought.test(text)))
  );
}

function showMore() {
  const list = byId("list");
  for (const episode of waiting.splice(0, PAGE)) list.append(episodeView(episode, !list.firstChild));
  byId("more").hidden = !waiting.length;
}

function refresh() {
  const phrase = byId("search").value.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  sought = phrase ? new RegExp(`(${phrase})`, "i") : null;
  waiting = episodes.filter(matches);
  byId("found").textContent = `${waiting.length} of ${episodes.length}`;
  byId("list").replaceChildren();
  showMore();
}

function offer(id, values) {
  byId(id).append(...[...new Set(values)].sort().map((value) => new Option(value, value)));
}

offer("flag", episodes.flatMap(candidatesOf).flatMap((candidate) => candidate.flags));
offer("ended", episodes.map((episode) => episode.ended));
for (const id of ["search", "flag", "ended", "paired"]) byId(id).addEventListener("input", refresh);
byId("more").addEventListener("click", showMore);
refresh();
