// What the drawing holds for an estimate: Cytoscape elements by id, with the classes that style.js knows.

const INSIDE = 4; // longer labels go below their nodes, unless the nodes are few
const FEW = 20;
const LONGEST = 18;

export const nodeKey = (id) => `node ${id}`;

const classes = (flags) => Object.keys(flags).filter((name) => flags[name]);
const percent = (probability) => `${Math.floor(100 * probability + 1e-9)}%`;
const certainty = (probability) =>
  probability >= 0.99 ? "sure" : probability >= 0.9 ? "likely" : "doubtful";

function nodeMarks(estimate, { asking, selected }) {
  const [cutOff, dead] = [new Set(estimate.islands.flat()), new Set(estimate.de_energised)];
  const asked = new Set(estimate.interrogated);
  const suspects = Map.groupBy([...estimate.suspect_channels, ...estimate.suspect_devices], (one) => one.node);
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
        island: cutOff.has(id) && !dead.has(id),
        dead: dead.has(id),
        suspect: suspects.has(id) && !dead.has(id),
        forged: suspects.get(id)?.some((one) => one.reason === "forged"),
        selected: id === selected,
      }),
    };
  });
}

function linkMarks(estimate, { selected, faint, tags }) {
  const { directed } = estimate;
  const pair = ({ source, target }) => JSON.stringify(directed ? [source, target] : [source, target].sort());
  const mark = (kind, link, label, flags, claim = null) => ({
    data: {
      id: `${kind} ${pair(link)}`,
      source: nodeKey(link.source),
      target: nodeKey(link.target),
      label,
      claim,
    },
    classes: classes({
      directed,
      raises: link.sign > 0,
      lowers: link.sign < 0,
      unsigned: directed && !link.sign,
      ...flags,
    }),
  });
  const tagged = Map.groupBy(tags, pair);
  const cutOff = new Set(estimate.islands.flat());
  const unseen = new Set(estimate.unobservable.map(pair));

  // A tagged mark stands for its link, unless a circuit with no tag runs beside it.
  const untagged = (edge) => {
    const branches = tagged.get(pair(edge))?.map((tag) => tag.branch);
    return !branches || edge.circuits?.some((one) => !branches.includes(one.branch));
  };
  const edgeMark = (edge) => {
    const unobserved = edge.circuits?.length
      ? edge.circuits.every((one) => !one.observed)
      : unseen.has(pair(edge));
    const level = certainty(edge.probability);
    return mark("edge", edge, level === "doubtful" ? percent(edge.probability) : "", {
      [level]: true,
      unobserved,
      beside: tagged.has(pair(edge)),
      island: cutOff.has(edge.source) && cutOff.has(edge.target),
      selected: edge.source === selected || edge.target === selected,
    });
  };
  const faintMark = (link) => mark("faint", link, percent(link.probability), { faint: true });
  // All that is said of one pair shares a tag, since those of twin circuits would cover each other.
  const tagMark = (group) => {
    const label = [...new Set(group.map((tag) => tag.label))].join("\n");
    const flags = Object.fromEntries(group.flatMap((tag) => tag.classes).map((name) => [name, true]));
    const edge = directed && estimate.edges.find((one) => pair(one) === pair(group[0]));
    return mark("tag", edge || group[0], label, { tagged: true, ...flags }, group[0].claim);
  };
  return [
    ...estimate.edges.filter(untagged).map(edgeMark),
    ...faint.filter((link) => !tagged.has(pair(link))).map(faintMark),
    ...[...tagged.values()].map(tagMark),
  ];
}

/** `view` holds the nodes being asked, the selected node, its faint links, and the links' tags. */
export function marks(estimate, view) {
  const found = new Map(nodeMarks(estimate, view).map((mark) => [mark.data.id, mark]));
  for (const mark of linkMarks(estimate, view)) {
    if (found.has(mark.data.source) && found.has(mark.data.target)) found.set(mark.data.id, mark);
  }
  return found;
}
