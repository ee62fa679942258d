// The network on the screen: kept in step with the marks, and moved only for a new node or link.

import { byId, magnification } from "./dom.js";
import { nodeKey } from "./marks.js";
import { URGENT, style } from "./style.js";
import cytoscape from "./vendor/cytoscape.min.js";

// Lengths on the screen and zooms are those of a laptop, and are magnified on a larger screen.
const MARGIN = 30;
const CLOSEST_FIT = 1.5;
const FARTHEST_MARK = 0.75; // urgent marks are never drawn smaller than at this zoom
const FARTHEST_LINE = 0.4;
const CROWD = 30; // more urgent marks than this shrink, or they would hide one another
const GLIDE_MS = 700;
const LARGE = 500; // nodes; beyond this, a frame takes too long to animate
const RENEWED = 0.15; // once this share of the network is new, small moves no longer untangle it
const REST_MS = 3000;
const STEP = 80;

export class Drawing {
  #cy;
  #drawn = new Map(); // each mark as JSON, by id
  #layout = new Worker(new URL("layout.js", import.meta.url));
  #arranged = new Set(); // the nodes and pairs that the layout has been given
  #unsorted = 0; // how many of them came after it was last made afresh
  #untidy = false;
  #resting;
  #busy = false;
  #anchors = []; // the model's coordinates
  #followed = (cy) => cy.nodes(); // the nodes that the view fits itself to, until the user moves it

  constructor(select) {
    const container = byId("map");
    const cy = cytoscape({
      container,
      style: style(),
      maxZoom: 8,
      autounselectify: true,
      autoungrabify: true,
    });
    this.#cy = cy;
    cy.on("tap", ({ target, position }) => select(this.#choice(target, position)));
    cy.on("dragpan scrollzoom pinchzoom", () => (this.#followed = null));
    cy.on("zoom", () => cy.batch(() => this.#rescale()));
    cy.on("resize", () => this.#frame());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => cy.style(style()));
    this.#layout.onmessage = ({ data }) => this.#move(data);
  }

  update(marks, anchors) {
    const cy = this.#cy;
    this.#anchors = anchors.map(([id, x, y]) => [nodeKey(id), { x, y: -y }]);
    const drawn = new Map([...marks].map(([id, mark]) => [id, JSON.stringify(mark)]));
    const gone = [...this.#drawn.keys()].filter((id) => !drawn.has(id));
    const fresh = [...marks.values()].filter(({ data }) => drawn.get(data.id) !== this.#drawn.get(data.id));
    if (!gone.length && !fresh.length) return;
    cy.batch(() => {
      for (const id of gone) {
        cy.getElementById(id).remove();
        this.#arranged.delete(id);
      }
      for (const { data, classes } of fresh)
        cy.getElementById(data.id).data({ label: data.label, claim: data.claim }).classes(classes);
      cy.add(fresh.filter(({ data }) => !this.#drawn.has(data.id)));
      this.#rescale();
    });
    this.#drawn = drawn;
    const used = new Set([...marks.values()].flatMap((mark) => mark.classes));
    for (const entry of byId("legend").children) entry.hidden = !used.has(entry.dataset.for);
    this.#arrange();
  }

  /** Bring these nodes and their neighbours into view. */
  show(ids) {
    const wanted = new Set(ids.map(nodeKey));
    this.#followed = (cy) =>
      cy
        .nodes()
        .filter((node) => wanted.has(node.id()))
        .closedNeighborhood()
        .nodes();
    this.#frame();
  }

  /** Act on a key, and tell whether it was one of the drawing's. */
  press(key) {
    const cy = this.#cy;
    const pan = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[key];
    const factor = { "+": 1.4, "=": 1.4, "-": 1 / 1.4 }[key];
    if (pan) cy.panBy({ x: STEP * pan[0], y: STEP * pan[1] });
    else if (factor)
      cy.zoom({ level: factor * cy.zoom(), renderedPosition: { x: cy.width() / 2, y: cy.height() / 2 } });
    else if (key !== "0") return false;
    this.#followed = key === "0" ? (cy) => cy.nodes() : null;
    this.#frame();
    return true;
  }

  /** What a tap means. A node wins over whatever is drawn across it, and a plain link gives its nearer end. */
  #choice(target, { x, y }) {
    if (target === this.#cy) return {};
    const distance = (node) => Math.hypot(node.position("x") - x, node.position("y") - y);
    const nearest = (nodes) => nodes.min(distance).ele;
    const node = nearest(this.#cy.nodes());
    if (distance(node) <= node.outerHeight() / 2) return { node: node.data("node") };
    if (target.data("claim")) return { claim: target.data("claim") };
    return { node: (target.isNode() ? target : nearest(target.connectedNodes())).data("node") };
  }

  #rescale() {
    const cy = this.#cy;
    const zoom = cy.zoom() / magnification();
    const resize = (marks, scale) =>
      marks.filter((mark) => (mark.data("scale") ?? 1) !== scale).data("scale", scale);
    for (const urgent of [cy.nodes(URGENT), cy.edges(URGENT)]) {
      const crowding = Math.max(1, Math.sqrt(urgent.length / CROWD));
      resize(urgent, Math.max(1, FARTHEST_MARK / zoom / crowding));
    }
    resize(cy.nodes().not(URGENT), 1);
    // In steps, since restyling every edge is slow.
    resize(cy.edges().not(URGENT), Math.max(1, 2 ** Math.round(Math.log2(FARTHEST_LINE / zoom))));
  }

  #frame() {
    const cy = this.#cy;
    const nodes = this.#followed?.(cy);
    if (!nodes?.length) return;
    const span = (axis) => {
      const values = nodes.map((node) => node.position(axis));
      const [low, high] = [Math.min(...values), Math.max(...values)];
      return [high - low, (high + low) / 2];
    };
    const [[width, x], [height, y]] = [span("x"), span("y")];
    const [margin, closest] = [MARGIN * magnification(), CLOSEST_FIT * magnification()];
    const room = (side) => Math.max(side - 2 * margin, margin);
    const zoom = Math.min(room(cy.width()) / width, room(cy.height()) / height, closest);
    cy.viewport({ zoom, pan: { x: cy.width() / 2 - zoom * x, y: cy.height() / 2 - zoom * y } });
  }

  #arrange(tidy = false) {
    if (this.#busy) return;
    const cy = this.#cy;
    const nodes = cy.nodes().map((node) => node.id());
    const ends = (edge) => [edge.data("source"), edge.data("target")].sort();
    const pairs = (edges) => new Map(edges.map((edge) => [JSON.stringify(ends(edge)), ends(edge)]));
    // The layout is of the normal network, so that a change moves nothing.
    const links = pairs(cy.edges().not(".faint, .added, :loop"));
    const keys = [...nodes, ...pairs(cy.edges().not(".faint, .tagged")).keys()];
    const news = keys.filter((key) => !this.#arranged.has(key));
    if (!news.length && !tidy) return;
    for (const key of [...nodes, ...links.keys()]) this.#arranged.add(key);
    this.#unsorted += news.length;
    const grown = this.#unsorted > RENEWED * keys.length;
    if (grown || tidy) this.#unsorted = 0;
    // Early guesses leave tangles behind, so a network that has grown is laid out once more when it rests.
    this.#untidy = !tidy && (this.#untidy || (grown && Boolean(cy.container().dataset.placed)));
    this.#setBusy(true);
    this.#layout.postMessage({
      nodes,
      links: [...links.values()].sort(),
      movable: grown || tidy ? null : news.flatMap((key) => links.get(key) ?? key),
      view: { x: cy.width() / magnification() || 1, y: cy.height() / magnification() || 1 },
      anchors: new Map(this.#anchors),
    });
  }

  #move(places) {
    const cy = this.#cy;
    const still = !cy.container().dataset.placed || places.size > LARGE || document.hidden;
    const animate = !still && !matchMedia("(prefers-reduced-motion)").matches;
    const follow = () => this.#frame();
    const layout = cy.layout({
      name: "preset",
      positions: (node) => places.get(node.id()),
      fit: false,
      animate,
      animationDuration: GLIDE_MS,
      animationEasing: "ease-in-out",
      stop: () => {
        cy.off("step", follow);
        follow();
        cy.container().dataset.placed = "true";
        this.#setBusy(false);
        this.#arrange();
      },
    });
    cy.on("step", follow);
    layout.run();
  }

  #setBusy(busy) {
    this.#busy = busy;
    clearTimeout(this.#resting);
    if (!busy && this.#untidy) this.#resting = setTimeout(() => this.#arrange(true), REST_MS);
    this.#cy.container().setAttribute("aria-busy", busy || this.#untidy);
  }
}
