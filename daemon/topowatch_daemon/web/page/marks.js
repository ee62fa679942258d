// What the drawing holds for an estimate: Cytoscape elements by id, with the classes that style.js knows.

import { candidates } from "./findings.js";
import { SIGNS, percent } from "./wording.js";

const INSIDE = 4; // longer labels go below their nodes, unless the nodes are few
const FEW = 20;
const LONGEST = 18;

export const nodeKey = (id) => `node ${id}`;

const classes = (flags) => Object.keys(flags).filter((name) => flags[name]);
const certainty = (probability) =>
  probability >= 0.99 ? "sure" : probability >= 0.9 ? "likely" : "doubtful";

function nodeMarks(estimate, { asking, selected }) {
  const [cutOff, asked] = [new Set(estimate.islands.flat()), new Set(estimate.interrogated)];
  const suspects = new Set(estimate.suspect_channels.map((suspect) => suspect.node));
  const named =
    estimate.nodes.length > FEW && estimate.nodes.some((node) => (node.name || node.id).length > INSIDE);
  return estimate.nodes.map(({ id, name }) => {
    const label = name || id;
    return {
      data: {
        id: nodeKey(id),
        node: id,
        label: label.length > LONGEST ? `${label.slice(0, LONGEST)}…` : label,
      },
      classes: classes({
        named,
        asked: asked.has(id),
        asking: asking.includes(id),
        island: cutOff.has(id),
        suspect: suspects.has(id),
        selected: id === selected,
      }),
    };
  });
}

function linkMarks(estimate, { selected, faint }) {
  const { directed } = estimate;
  const pair = ({ source, target }) => JSON.stringify(directed ? [source, target] : [source, target].sort());
  const mark = (id, link, label, flags) => ({
    data: { id, source: nodeKey(link.source), target: nodeKey(link.target), label },
    classes: classes({ directed, negative: link.sign < 0, ...flags }),
  });
  const changed = new Set(estimate.changes.flatMap(candidates).map(pair));
  const cutOff = new Set(estimate.islands.flat());
  const unseen = new Set(estimate.unobservable.map(pair));

  // A change's own mark stands for its link, unless other circuits run beside it.
  const edges = estimate.edges.filter((edge) => !changed.has(pair(edge)) || edge.circuits?.length > 1);
  const edgeMark = (edge) => {
    const unobserved = edge.circuits?.length
      ? edge.circuits.every((one) => !one.observed)
      : unseen.has(pair(edge));
    const level = certainty(edge.probability);
    return mark(`edge ${pair(edge)}`, edge, level === "doubtful" ? percent(edge.probability) : "", {
      [level]: true,
      unobserved,
      beside: changed.has(pair(edge)),
      island: cutOff.has(edge.source) && cutOff.has(edge.target),
      selected: edge.source === selected || edge.target === selected,
    });
  };
  const faintMark = (link) => mark(`faint ${pair(link)}`, link, percent(link.probability), { faint: true });
  const changeMarks = (change) =>
    candidates(change).map((one, index, group) => {
      const candidate = group.length > 1;
      const label = `${SIGNS[one.kind] ?? "!"} ${change.id}${candidate ? " ?" : ""}`;
      return mark(`change ${change.id} ${index} ${pair(one)}`, one, label, {
        change: true,
        [one.kind]: true,
        candidate,
      });
    });
  return [
    ...edges.map(edgeMark),
    ...faint.filter((link) => !changed.has(pair(link))).map(faintMark),
    ...estimate.changes.flatMap(changeMarks),
  ];
}

/** `view` holds the nodes being asked, the selected node, and its faint links. */
export function marks(estimate, view) {
  const found = new Map(nodeMarks(estimate, view).map((mark) => [mark.data.id, mark]));
  for (const mark of linkMarks(estimate, view)) {
    if (found.has(mark.data.source) && found.has(mark.data.target)) found.set(mark.data.id, mark);
  }
  return found;
}
