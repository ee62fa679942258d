// Numbers, times and links as an operator reads them.

import { element } from "./dom.js";

const UNIX_TIMES = [1e9, 1e10]; // a smaller t is relative, or a round of a game

export const SIGNS = { opened: "×", closed: "+", added: "+", altered: "~" };

export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
export const number = (value, digits = 3) => (value == null ? "–" : `${Number(value.toPrecision(digits))}`);
export const words = (code) => code.replaceAll("_", " ");
export const capital = (text) => text[0].toUpperCase() + text.slice(1);
const utc = (milliseconds) => new Date(milliseconds).toISOString().slice(0, 19).replace("T", " ");

/** Rounded down, and never 100%: the page does not claim more than the estimate. */
export function percent(probability) {
  if (probability > 0.99) return ">99%";
  return probability < 0.01 ? "<1%" : `${Math.floor(100 * probability + 1e-9)}%`;
}

/** Today's date is left out. */
export function time(t) {
  if (t < UNIX_TIMES[0] || t >= UNIX_TIMES[1]) return `t\u00a0=\u00a0${Number(t.toFixed(2))}`;
  return `${utc(1000 * t).replace(utc(Date.now()).slice(0, 11), "")}\u00a0UTC`;
}

export function duration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/** Isolated, so that a right-to-left name cannot reorder the words round it. */
export const quoted = (text) => element("bdi", {}, text);

export function nodeName(estimate, id) {
  const name = estimate.node.get(id)?.name;
  return name && name !== id ? [quoted(name), " (", quoted(id), ")"] : quoted(id);
}

export function nodeButton(estimate, id) {
  return element("button", { class: "node", "data-node": id }, nodeName(estimate, id));
}

export function linkName(estimate, { source, target }) {
  return [nodeName(estimate, source), estimate.directed ? " → " : " – ", nodeName(estimate, target)];
}

export function branchName({ branch, name }) {
  return [
    name && quoted(name),
    name && branch != null && ", ",
    branch != null && ["branch ", quoted(branch)],
  ];
}

/** The first `limit` items as `show` gives them, and how many that leaves out. */
export function some(items, limit, show) {
  const rest = items.length - limit;
  return [items.slice(0, limit).map(show), rest > 0 && element("small", {}, `and ${rest} more`)];
}
