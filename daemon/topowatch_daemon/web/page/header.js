// The verdict, and whether it can be trusted right now.

import { byId, element, fill } from "./dom.js";
import * as say from "./wording.js";

const BEHIND_S = 10;

/** Why the page does not show the present, as a title and an explanation; or null. */
export function trouble(estimate, status) {
  const age = status.frame_age_s;
  const last = age == null ? "" : ` The last frame came ${say.duration(age)} ago.`;
  if (!status.healthy) return ["Daemon stuck", `Inference has stopped; restart the daemon.${last}`];
  if (!estimate) return ["Starting", "The daemon is warming up, which can take a minute."];
  if (!status.ready) return ["Stale data", `The daemon is not connected to the broker.${last}`];
  if (estimate.stale) return ["Stale data", `The feed has stopped.${last}`];
  if (status.backlog_frames >= 1 && age > BEHIND_S) {
    const waiting = say.count(Math.round(status.backlog_frames), "frame");
    return ["Falling behind", `This is the network ${say.duration(age)} ago, with ${waiting} waiting.`];
  }
  return estimate.frames ? null : ["No data yet", "The daemon is connected, and waits for the first frame."];
}

function summary({ changes, islands, suspect_channels: suspects, warnings }) {
  const tally = (items, noun) => items.length > 0 && say.count(items.length, noun);
  const found = tally(changes, "change") || "No change found";
  return [found, tally(islands, "island"), tally(suspects, "suspect sensor"), tally(warnings, "warning")]
    .filter(Boolean)
    .join(", ");
}

export function showHeader(estimate, alarm) {
  const changes = estimate?.changes.length ?? 0;
  const verdict = estimate?.frames ? `${alarm ? "Last known: " : ""}${summary(estimate)}` : "No estimate";
  fill(byId("verdict"), verdict);
  byId("verdict").classList.toggle("changed", changes > 0);
  fill(byId("alarm"), alarm && [element("strong", {}, alarm[0]), " ", alarm[1]]);
  document.body.classList.toggle("outdated", Boolean(alarm));
  document.title = `${alarm ? alarm[0].toUpperCase() : verdict} · topowatch`;
  // The clock ticks with each answer, so that a frozen screen shows too.
  fill(
    byId("pulse"),
    element("strong", {}, alarm ? "Not live" : "● Live"),
    ` ${say.time(Date.now() / 1000)}`,
  );
  if (!estimate) return;
  const facts = [
    `model ${estimate.model}`,
    say.count(estimate.nodes.length, "node"),
    say.count(estimate.edges.length, "edge"),
    say.count(estimate.frames, "frame"),
    estimate.t != null && `as of ${say.time(estimate.t)}`,
  ];
  fill(byId("facts"), facts.filter(Boolean).join(" · "));
}
