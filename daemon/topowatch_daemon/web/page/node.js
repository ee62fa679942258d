// One node's posterior.

import { byId, element, fill } from "./dom.js";
import { candidates } from "./findings.js";
import * as say from "./wording.js";

const LINKS = 100;

const pair = (link) => JSON.stringify([link.source, link.target]);

/** The node's edges, then its links that are too unlikely to be edges. */
export function linksOf(estimate, id, posterior) {
  const edges = estimate.edges.filter((edge) => edge.source === id || edge.target === id);
  const listed = new Set(edges.map(pair));
  const faint = (posterior?.links ?? []).filter((link) => !listed.has(pair(link)));
  return { edges, faint };
}

function linkRow(estimate, id, link, faint) {
  const outward = link.source === id;
  const note = (...text) => element("small", {}, text);
  const circuit = (one) =>
    note(say.branchName(one), ` ${say.percent(one.probability)}`, one.observed === false && ", model alone");
  return element(
    "tr",
    { class: faint ? "quiet" : "" },
    element(
      "td",
      {},
      estimate.directed && (outward ? "to " : "from "),
      say.nodeButton(estimate, outward ? link.target : link.source),
      link.sign && (link.sign < 0 ? "lowers" : "raises"),
      faint && note("not an edge"),
      link.circuits?.map(circuit),
    ),
    element("td", {}, say.percent(link.probability)),
    element("td", {}, say.number(link.weight), link.weight_sd > 0 && ` ± ${say.number(link.weight_sd, 1)}`),
  );
}

export function showNode(estimate, id, posterior) {
  const node = estimate.node.get(id);
  if (!node) return fill(byId("node"));
  const { edges, faint } = linksOf(estimate, id, posterior);
  const links = [...edges, ...faint].sort((a, b) => b.probability.toFixed(2) - a.probability.toFixed(2));
  const fact = (...text) => element("p", {}, text);
  const urgent = (...text) => fact(element("strong", {}, text));
  const changeHere = (change) =>
    candidates(change)
      .filter((one) => one.source === id || one.target === id)
      .map((one) => {
        const doubt = change.alternatives?.length ? " may have" : "";
        return urgent(`${change.id}: `, say.linkName(estimate, one), `${doubt} ${one.kind}`);
      });
  const [rows, rest] = say.some(links, LINKS, (link) => linkRow(estimate, id, link, faint.includes(link)));
  const head = ["Link", "Probability", "Weight"].map((title) => element("th", {}, title));
  fill(
    byId("node"),
    element("button", { class: "figure", "data-key": "Escape" }, "Close"),
    element("h2", {}, "Node ", say.nodeName(estimate, id)),
    estimate.changes.map(changeHere),
    estimate.islands.some((island) => island.includes(id)) && urgent("Cut off from the main network"),
    estimate.suspect_channels
      .filter((suspect) => suspect.node === id)
      .map((suspect) => urgent(`Suspect sensor: ${say.words(suspect.reason)}`)),
    fact(node.noise_sd == null ? "No response yet" : `Noise: ${say.number(node.noise_sd, 2)}`),
    posterior && fact(`Asking it would put right ${posterior.expected_improvement.toFixed(2)} edges`),
    node.equation && element("code", {}, node.equation),
    links.length ? element("table", {}, element("tr", {}, head), rows) : fact("No link is known."),
    rest,
  );
}
