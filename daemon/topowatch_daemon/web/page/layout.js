// A worker that places the nodes. It is deterministic, so every screen draws a known network alike.

importScripts(...["dispatch", "quadtree", "timer", "force"].map((name) => `vendor/d3-${name}.min.js`));

const LENGTH = 52; // of a link

let places = new Map();

function hopsFrom(start) {
  const hops = new Map([[start, 0]]);
  for (const [node, far] of hops) for (const next of node.next) if (!hops.has(next)) hops.set(next, far + 1);
  return hops;
}

/** Forces alone leave a grid folded over itself, so start from each node's distance to four far corners. */
function unfold(nodes) {
  const left = new Set(nodes);
  const parts = [];
  for (const node of left) {
    parts.push([...hopsFrom(node).keys()]);
    for (const member of parts.at(-1)) left.delete(member);
  }
  parts.sort((a, b) => b.length - a.length);
  let before = 0;
  parts.forEach((part, rank) => {
    const best = (score) => hopsFrom(part.reduce((a, b) => (score(b) > score(a) ? b : a)));
    const west = hopsFrom(part.at(-1));
    const east = best((node) => west.get(node));
    const north = best((node) => Math.min(west.get(node), east.get(node)));
    const south = best((node) => Math.min(west.get(node), east.get(node), north.get(node)) + north.get(node));
    const [radius, angle] = [0.7 * LENGTH * Math.sqrt(before), 2.4 * rank]; // lesser parts spiral outward
    part.forEach((node, index) => {
      node.x = radius * Math.cos(angle) + (LENGTH * (west.get(node) - east.get(node))) / 2 + Math.cos(index);
      node.y =
        radius * Math.sin(angle) + (LENGTH * (north.get(node) - south.get(node))) / 2 + Math.sin(index);
    });
    before += part.length;
  });
}

/** Stretch the network to fill the view, mirrored where that keeps the nodes nearer to their old places. */
function spread(nodes, view) {
  const share = (axis) => {
    const values = nodes.map((node) => node[axis]);
    return (Math.max(...values) - Math.min(...values) + LENGTH) / view[axis];
  };
  const shares = { x: share("x"), y: share("y") };
  const most = Math.max(shares.x, shares.y);
  for (const axis of ["x", "y"]) {
    const agreement = nodes.reduce((sum, node) => sum + node[axis] * (places.get(node.id)?.[axis] ?? 0), 0);
    const stretch = Math.max(1, 0.7 / most) * Math.min(most / shares[axis], 1.6);
    for (const node of nodes) node[axis] *= agreement < 0 ? -stretch : stretch;
  }
}

/** A force that moves nodes off other nodes' links, where they would seem to be joined to them. */
function sidestep(nodes, links) {
  const gap = 0.45 * LENGTH;
  return (heat) => {
    if (heat > 0.1) return; // until then, nodes must be free to cross
    for (const { source: a, target: b } of links) {
      const [dx, dy] = [b.x - a.x, b.y - a.y];
      const length = Math.hypot(dx, dy);
      for (const node of nodes) {
        const along = ((node.x - a.x) * dx + (node.y - a.y) * dy) / length ** 2;
        const across = ((node.y - a.y) * dx - (node.x - a.x) * dy) / length;
        if (!(along > 0.1 && along < 0.9 && Math.abs(across) < gap)) continue;
        const push = (0.3 * Math.sign(across) * (gap - Math.abs(across))) / length;
        for (const [one, share] of [
          [node, 1],
          [a, along - 1],
          [b, -along],
        ]) {
          one.vx -= share * push * dy;
          one.vy += share * push * dx;
        }
      }
    }
  };
}

function relax(nodes, links, length, heat) {
  const ticks = nodes.length > 500 ? 80 : 300;
  const gravity = (node) => (node.next.length ? 0.05 : 0.1);
  d3.forceSimulation(nodes)
    .stop()
    .alpha(heat)
    .alphaDecay(1 - 0.01 ** (1 / ticks))
    .force("links", d3.forceLink(links).distance(length).iterations(3))
    .force("charge", d3.forceManyBody().strength(-130))
    .force("room", d3.forceCollide(0.46 * LENGTH))
    .force("sidestep", nodes.length * links.length < 2e5 ? sidestep(nodes, links) : null)
    .force("x", d3.forceX().strength(gravity))
    .force("y", d3.forceY().strength(gravity))
    .tick(ticks);
}

/** Follow the model's coordinates. Buses that share a place are parted, and one with none joins its neighbours. */
function chart(nodes, links, anchors) {
  const lengths = links
    .map(({ source, target }) => [anchors.get(source.id), anchors.get(target.id)])
    .map(([a, b]) => a && b && Math.hypot(a.x - b.x, a.y - b.y))
    .filter(Boolean)
    .sort((a, b) => a - b);
  if (!lengths.length) return false;
  const scale = (1.5 * LENGTH) / lengths[lengths.length >> 1];
  const [origin] = anchors.values();
  const home = (node, axis) => scale * ((anchors.get(node.id) ?? origin)[axis] - origin[axis]);
  const hold = (node) => (anchors.has(node.id) ? 0.5 : 0);
  const loose = links.filter(({ source, target }) => !hold(source) || !hold(target));
  for (const node of nodes) [node.x, node.y] = [home(node, "x"), home(node, "y")];
  d3.forceSimulation(nodes)
    .stop()
    .alphaDecay(0.05)
    .force("links", d3.forceLink(loose).distance(LENGTH))
    .force("room", d3.forceCollide(0.46 * LENGTH))
    .force("x", d3.forceX((node) => home(node, "x")).strength(hold))
    .force("y", d3.forceY((node) => home(node, "y")).strength(hold))
    .tick(100);
  return true;
}

// `movable` names the only nodes that may move; without it, all are placed afresh.
onmessage = ({ data: { nodes: ids, links: pairs, movable, view, anchors } }) => {
  const byId = new Map(ids.map((id) => [id, { id, next: [], ...places.get(id) }]));
  const nodes = [...byId.values()];
  const links = pairs.map(([a, b]) => ({ source: byId.get(a), target: byId.get(b) }));
  for (const { source, target } of links) {
    source.next.push(target);
    target.next.push(source);
  }
  if (movable) {
    const free = new Set(movable);
    for (const node of nodes) if (!free.has(node.id)) [node.fx, node.fy] = [node.x, node.y];
    relax(nodes, links, 1.5 * LENGTH, 0.3);
  } else if (anchors.size < nodes.length / 2 || !chart(nodes, links, anchors)) {
    unfold(nodes);
    relax(nodes, links, 0.7 * LENGTH, 1);
    spread(nodes, view);
  }
  places = new Map(nodes.map(({ id, x, y }) => [id, { x, y }]));
  postMessage(places);
};
