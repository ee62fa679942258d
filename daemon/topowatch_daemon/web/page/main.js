// Polls the daemon, and passes what it says to the parts of the page.

import { byId, element, fill, markup } from "./dom.js";
import { Drawing } from "./drawing.js";
import { duration, showHeader, trouble } from "./header.js";
import { marks } from "./marks.js";

const POLL_MS = 1000;
const PATIENCE_MS = 5000;

const state = { estimate: null, view: null, coordinates: [], asking: [] };
const drawing = new Drawing(select);
const answers = new Map(); // the latest from each path
let query = { events: 30 }; // what this screen has open: a `node` or a `claim` too
let shown = {}; // the view that is in the document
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
  if (path !== "api/status" && response.status === 503) return null;
  if (!response.ok) throw new Error(`status ${response.status}`);
  const value = await response.json();
  answers.set(path, { tag: response.headers.get("ETag"), value });
  return value;
}

/** An answer to an earlier choice is dropped. */
async function getView() {
  const asked = query;
  const view = await get("page/view", asked);
  return view && asked !== query ? getView() : view;
}

function render() {
  const { estimate, view, coordinates, asking } = state;
  if (!estimate) return;
  for (const part of ["findings", "detail"]) if (view[part] !== shown[part]) fill(byId(part), markup(view[part]));
  shown = view;
  byId("panel").hidden = !view.detail;
  drawing.update(marks(estimate, { ...view, asking, selected: query.node }), coordinates);
}

async function refresh() {
  const [status, estimate, coordinates, view] = await Promise.all([
    get("api/status"),
    get("api/topology"),
    get("api/coordinates"),
    getView(),
  ]);
  heard = Date.now();
  return { status, estimate: view && estimate, coordinates, view };
}

function take({ status, ...news }) {
  // While a restarted daemon warms up, what it said before stays on the screen, marked as outdated.
  if (news.estimate) Object.assign(state, news, { asking: status.asking });
  showHeader(state, trouble(news.estimate, status));
  render();
}

async function poll() {
  const lost = () => {
    const silence = duration((Date.now() - heard) / 1000);
    showHeader(state, ["Daemon lost", `No answer for ${silence}. The network may have changed since.`]);
  };
  try {
    await refresh().then(take, lost);
  } catch (fault) {
    showHeader({}, ["Page fault", `The estimate could not be shown (${fault.message}). Reload the page.`]);
    reportError(fault);
  }
  setTimeout(poll, POLL_MS);
}

async function ask(wanted) {
  query = wanted;
  const view = await getView().catch(() => null); // the next poll reports a lost daemon
  state.view = view ?? (state.view && { ...state.view, detail: "", faint: [] });
  render();
}

/** Open the panel on `{node}` or `{claim}`, or close it with `{}`. */
async function select(choice) {
  await ask({ events: query.events, ...choice });
  byId("panel").scrollTop = 0;
}

async function visit(choice, nodes) {
  drawing.show(nodes);
  await select(choice);
  byId("panel").focus();
}

function press(key) {
  if (key === "/") byId("find").select();
  else if (key === "Escape") {
    if (byId("panel").contains(document.activeElement)) byId("map").focus();
    select({});
  } else return drawing.press(key);
  return true;
}

document.addEventListener("click", ({ target }) => {
  const { node, claim, show, events, key } = target.closest("button")?.dataset ?? {};
  if (node !== undefined) visit({ node }, [node]);
  else if (claim) visit({ claim }, JSON.parse(show));
  else if (show) drawing.show(JSON.parse(show));
  else if (events) ask({ ...query, events });
  else if (key) press(key);
  else if (target.closest("#verdict a")) select({}); // the panel may cover the list that it leads to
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
    nodes.find(({ id }) => id === field.value) ??
    called((name) => name === text) ??
    called((name) => name.includes(text));
  if (!text) return;
  if (node) visit({ node: node.id }, [node.id]);
  else {
    field.setCustomValidity("No node has this id or name.");
    field.reportValidity();
  }
});

poll();
