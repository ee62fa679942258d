// Polls the daemon, and passes what it says to the parts of the page.

import { byId, element, fill } from "./dom.js";
import { Drawing } from "./drawing.js";
import { showAsking, showEvents, showFindings } from "./findings.js";
import { showHeader, trouble } from "./header.js";
import { marks } from "./marks.js";
import { linksOf, showNode } from "./node.js";
import { duration } from "./wording.js";

const POLL_MS = 1000;
const PATIENCE_MS = 5000;
const EVENTS = 100;

const state = { estimate: null, events: [], asking: [], selected: null, posterior: null };
const drawing = new Drawing(select);
const answers = new Map(); // the latest from each path
let heard = Date.now();

/** The JSON at a path: the same object as before if it has not changed, and null if there is none yet. */
async function get(path, query = {}) {
  const known = answers.get(path);
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, {
    cache: "no-store",
    headers: known ? { "If-None-Match": known.tag } : {},
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (response.status === 304) return known.value;
  if (path !== "api/status" && [404, 503].includes(response.status)) return null;
  if (!response.ok) throw new Error(`status ${response.status}`);
  const value = await response.json();
  answers.set(path, { tag: response.headers.get("ETag"), value });
  return value;
}

async function getPosterior() {
  const node = state.selected;
  const posterior = node === null ? null : await get("api/posterior", { node });
  if (node === state.selected) state.posterior = posterior;
}

function render() {
  const { estimate, asking, selected, posterior } = state;
  if (!estimate) return;
  showFindings(estimate);
  showAsking(estimate, asking);
  showEvents(estimate, state.events);
  showNode(estimate, selected, posterior);
  const faint = posterior ? linksOf(estimate, selected, posterior).faint : [];
  drawing.update(marks(estimate, { asking, selected, faint }));
}

async function refresh() {
  const [status, estimate, events] = await Promise.all([
    get("api/status"),
    get("api/topology"),
    get("api/events", { last: EVENTS }),
    getPosterior(),
  ]);
  heard = Date.now();
  return { status, estimate, events };
}

function take({ status, estimate, events }) {
  // While a restarted daemon warms up, what it said before stays on the screen, marked as outdated.
  if (estimate) {
    estimate.node ??= new Map(estimate.nodes.map((node) => [node.id, node]));
    Object.assign(state, { estimate, events, asking: status.asking });
  }
  showHeader(state.estimate, trouble(estimate, status));
  render();
}

async function poll() {
  const lost = () => {
    const silence = duration((Date.now() - heard) / 1000);
    showHeader(state.estimate, [
      "Daemon lost",
      `No answer for ${silence}. The network may have changed since.`,
    ]);
  };
  try {
    await refresh().then(take, lost);
  } catch (fault) {
    showHeader(null, ["Page fault", `The estimate could not be shown (${fault.message}). Reload the page.`]);
    reportError(fault);
  }
  setTimeout(poll, POLL_MS);
}

function select(id) {
  Object.assign(state, { selected: id, posterior: null });
  render();
  getPosterior().then(render, () => {}); // the next poll reports a lost daemon
}

function visit(id) {
  select(id);
  drawing.show([id]);
  byId("node").focus();
}

function press(key) {
  if (key === "/") byId("find").select();
  else if (key === "Escape") {
    if (byId("node").contains(document.activeElement)) byId("map").focus();
    select(null);
  } else return drawing.press(key);
  return true;
}

document.addEventListener("click", ({ target }) => {
  const { node, show, key } = target.closest("button")?.dataset ?? {};
  if (node !== undefined) visit(node);
  else if (show) drawing.show(JSON.parse(show));
  else if (key) press(key);
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const typing = target === byId("find") && key !== "Escape";
  const scrolling = key.startsWith("Arrow") && target !== byId("map");
  if (typing || scrolling || event.ctrlKey || event.metaKey || event.altKey) return;
  if (press(key)) event.preventDefault();
});

byId("map").addEventListener("pointerup", () => byId("map").focus());

byId("find").addEventListener("focus", () => {
  const nodes = state.estimate?.nodes ?? [];
  fill(
    byId("nodes"),
    nodes.map(({ id, name }) => element("option", { value: id }, name)),
  );
});

byId("find").addEventListener("input", ({ target }) => target.setCustomValidity(""));

byId("tools").addEventListener("submit", (event) => {
  event.preventDefault();
  const [field, nodes] = [byId("find"), state.estimate?.nodes ?? []];
  const text = field.value.trim().toLowerCase();
  const called = (matches) =>
    nodes.find((node) => [node.id, node.name ?? ""].some((name) => matches(name.toLowerCase())));
  const node =
    state.estimate?.node.get(field.value) ??
    called((name) => name === text) ??
    called((name) => name.includes(text));
  if (!text) return;
  if (node) visit(node.id);
  else {
    field.setCustomValidity("No node has this id or name.");
    field.reportValidity();
  }
});

poll();
