// How each class of mark is drawn. The colours are the style sheet's, and the legend is in index.html.

/** The marks that keep their size on the screen however far out the view is; see `scale` in their data. */
export const URGENT = ".tagged, node.island, .dead, .suspect, .asking, node.selected";

const scaled = (size) => (mark) => size * (mark.data("scale") ?? 1);

export function style() {
  const sheet = getComputedStyle(document.documentElement);
  const colour = (name) => sheet.getPropertyValue(`--${name}`).trim();
  const font = { "font-family": "system-ui, Liberation Sans, sans-serif", "min-zoomed-font-size": 6 };
  const stroke = (name) => ({ "line-color": colour(name), "target-arrow-color": colour(name) });
  const dashes = (...pattern) => ({ "line-style": "dashed", "line-dash-pattern": pattern });
  const tag = (ink, ground) => ({
    ...font,
    label: "data(label)",
    color: colour(ink),
    "text-background-color": colour(ground),
    "text-background-opacity": 1,
    "text-background-shape": "roundrectangle",
  });
  const solid = (name) => ({ "background-color": colour(name), color: colour("panel") });
  const length = (node) => (node.hasClass("named") ? 0 : 8 * node.data("label").length + 6);
  const size = (across) => ({
    width: (node) => scaled(Math.max(across, (across / 27) * length(node)))(node),
    height: scaled(across),
  });
  const rules = {
    node: {
      ...font,
      ...size(27),
      label: "data(label)",
      color: colour("ink"),
      "font-size": 13,
      "text-valign": "center",
      "background-color": colour("panel"),
      "border-color": colour("link"),
      "border-width": 1.2,
    },
    "node.named": {
      width: 14,
      height: 14,
      "font-size": 12,
      "text-valign": "bottom",
      "text-margin-y": 2,
      "text-outline-color": colour("paper"),
      "text-outline-width": 1.5,
    },
    "node.asked": {
      "border-color": colour("ask"),
      "border-width": 2,
      "background-color": colour("ask-wash"),
    },
    "node.island, node.dead, node.suspect, node.asking, node.selected": {
      ...size(27),
      "font-size": scaled(13),
      "z-index": 2,
    },
    "node.asking": {
      "outline-color": colour("ask"),
      "outline-width": scaled(3),
      "outline-offset": scaled(6),
    },
    "node.island": { shape: "rectangle", "border-color": colour("change"), "border-width": scaled(2.5) },
    ".island": { "underlay-color": colour("island"), "underlay-opacity": 0.8, "underlay-padding": scaled(6) },
    "node.dead": { shape: "rectangle", ...solid("change"), "border-color": colour("change") },
    "node.suspect": {
      ...size(42),
      shape: "diamond",
      color: colour("ink"),
      "background-color": colour("caution-wash"),
      "border-color": colour("caution"),
      "border-width": scaled(2.5),
    },
    "node.forged": solid("caution"),
    "node.selected": { ...solid("ink"), "font-weight": "bold", "z-index": 3 },
    "node.dead.named, node.forged.named, node.selected.named": { color: colour("ink") },

    edge: {
      ...stroke("link"),
      width: scaled(1.8),
      "curve-style": "haystack",
      "haystack-radius": 0,
      "font-size": 11,
    },
    "edge.selected": { ...stroke("ink"), width: scaled(3) },
    "edge.likely": dashes(12, 4),
    "edge.doubtful, edge.faint": { ...stroke("caution"), ...dashes(5, 5), ...tag("caution", "paper") },
    "edge.doubtful": { width: scaled(2.5) },
    "edge.faint": { width: 1 },
    "edge.unobserved": dashes(2, 4),
    "edge.beside, edge.tagged, edge.directed": { "curve-style": "bezier" },
    "edge.beside, edge.tagged": { "control-point-step-size": 22 },
    "edge.directed": { "target-arrow-shape": "triangle", "arrow-scale": 1.2, "target-distance-from-node": 2 },
    "edge.lowers": { "target-arrow-shape": "tee" },
    "edge.unsigned": { "target-arrow-fill": "hollow" },
    "edge.tagged": {
      width: scaled(5),
      "font-size": scaled(12),
      "font-weight": "bold",
      "text-background-padding": scaled(2),
      "text-wrap": "wrap",
      "text-events": "yes",
      "z-compound-depth": "top",
    },
    "edge.loaded": { ...stroke("load"), ...tag("load", "load-wash"), width: scaled(3) },
    "edge.expected": { ...stroke("quiet"), ...tag("panel", "quiet"), width: scaled(3) },
    "edge.overloaded": { ...stroke("load"), ...tag("panel", "load"), width: scaled(5) },
    "edge.change, edge.disputed": { ...stroke("change"), ...tag("panel", "change"), width: scaled(5) },
    "edge:loop": { "loop-direction": "0deg", "loop-sweep": "60deg", "control-point-step-size": scaled(26) },
    "edge.opened": dashes(7, 4),
    "edge.candidate": { width: scaled(3) },
  };
  return Object.entries(rules).map(([selector, properties]) => ({ selector, style: properties }));
}
