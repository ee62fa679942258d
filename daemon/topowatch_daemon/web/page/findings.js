// The lists beside the drawing, most urgent first. They say in words all that the drawing marks.

import { byId, element, fill } from "./dom.js";
import * as say from "./wording.js";

const ROWS = 200;
const NODES = 12;

function section(id, title, ...content) {
  fill(byId(id), title && [element("h2", {}, title), content]);
}

function list(id, title, items, show) {
  const rows = say.some(items, ROWS, (item, index) => element("li", {}, show(item, index)));
  section(id, items.length > 0 && `${title} (${items.length})`, element("ul", {}, rows[0]), rows[1]);
}

/** A button that brings these nodes into view. */
const row = (nodes, ...content) =>
  element("button", { class: "row", "data-show": JSON.stringify(nodes) }, content);
const figure = (probability) => element("span", { class: "figure" }, say.percent(probability));
const circuit = (link) => (link.branch != null || link.name) && [say.branchName(link), " · "];
const branch = (link) => link.branch != null && [", branch ", say.quoted(link.branch)];

export const candidates = (change) => [change, ...(change.alternatives ?? [])];

function headline(estimate, change) {
  const group = candidates(change);
  if (group.length === 1) return [say.linkName(estimate, change), ` ${change.kind}`];
  const alike = group.every((one) => one.kind === change.kind);
  return `One of ${group.length} links ${alike ? change.kind : "changed"}`;
}

function changeRow(estimate, change) {
  const group = candidates(change);
  const option = (one) =>
    element("small", {}, "? ", say.linkName(estimate, one), branch(one), ` ${one.kind}`);
  const weights = `weight ${say.number(change.normal_weight)} → ${say.number(change.weight)} · `;
  return row(
    group.flatMap((one) => [one.source, one.target]),
    figure(change.probability),
    element("strong", {}, `${say.SIGNS[change.kind] ?? "!"} `, headline(estimate, change)),
    group.length > 1 && say.some(group, NODES, option),
    element(
      "small",
      {},
      `${change.id} · `,
      group.length === 1 && [circuit(change), change.kind === "altered" && weights],
      `since ${say.time(change.since)}`,
    ),
  );
}

export function showFindings(estimate) {
  const { changes, islands, suspect_channels: suspects, warnings, unobservable } = estimate;
  if (changes.length) list("changes", "Changes", changes, (change) => changeRow(estimate, change));
  else section("changes", "Changes", element("p", { class: "quiet" }, "None found."));
  list("islands", "Islands", islands, (island) =>
    row(
      island,
      element("strong", {}, `${say.count(island.length, "node")} cut off: `),
      say.some(island, NODES, (id, index) => [index > 0 && ", ", say.nodeName(estimate, id)]),
    ),
  );
  list("suspects", "Suspect sensors", suspects, (suspect) => [
    say.nodeButton(estimate, suspect.node),
    element("strong", {}, say.words(suspect.reason)),
    branch(suspect),
    element("small", {}, `since ${say.time(suspect.since)}`),
  ]);
  list("warnings", "Warnings", warnings, (warning) => say.capital(warning.message));
  const unseen = (link) => element("p", {}, say.linkName(estimate, link), branch(link));
  section(
    "unobservable",
    unobservable.length > 0 && `Not observable (${unobservable.length})`,
    element(
      "details",
      {},
      element("summary", {}, "A change on these links may go unseen"),
      say.some(unobservable, ROWS, unseen),
    ),
  );
}

export function showAsking(estimate, asking) {
  const { interrogated: asked, measure_next: next } = estimate;
  const line = (label, ids) =>
    ids.length > 0 &&
    element(
      "p",
      {},
      label,
      say.some(ids, NODES, (id) => say.nodeButton(estimate, id)),
    );
  const state = estimate.settled ? "settled" : "not settled yet";
  section(
    "asking",
    "Interrogation",
    element("p", { class: "quiet" }, `${say.count(asked.length, "node")} asked; ${state}.`),
    line("Being asked: ", asking),
    line("Last asked: ", asked.slice(-5).reverse()),
    line("Measure next: ", next.slice(0, 5)),
  );
}

function eventText(estimate, event) {
  if (event.type === "suspect_channel") {
    return [
      "Suspect sensor at ",
      say.nodeName(estimate, event.node),
      branch(event),
      `: ${say.words(event.reason)}`,
    ];
  }
  if (event.type === "gap") return "Gap in the feed";
  const type = say.capital(say.words(event.type));
  if (!event.change) return type;
  return [
    `${type} ${event.change}: `,
    headline(estimate, event),
    event.note && [" “", say.quoted(event.note), "”"],
  ];
}

export function showEvents(estimate, events) {
  const when = ({ t }) => element("span", { class: "quiet" }, t == null ? "" : say.time(t));
  const item = (event) => element("li", {}, when(event), element("span", {}, eventText(estimate, event)));
  section(
    "events",
    "Latest events",
    events.length
      ? element("ul", {}, events.toReversed().map(item))
      : element("p", { class: "quiet" }, "None yet."),
  );
}
