// The verdict, and whether it can be trusted right now.

import { byId, element, fill, markup } from "./dom.js";

const BEHIND_S = 10;

export function duration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/** Why the page does not show the present, as a title and an explanation; or null. */
export function trouble(estimate, status) {
  const age = status.frame_age_s;
  const last = age == null ? "" : ` The last frame came ${duration(age)} ago.`;
  if (!status.healthy) return ["Daemon stuck", `Inference has stopped; restart the daemon.${last}`];
  if (!estimate) return ["Starting", "The daemon is warming up, which can take a minute."];
  if (status.not_ready) return ["Stale data", `The daemon is not ready: ${status.not_ready}.${last}`];
  if (estimate.stale) return ["Stale data", `The feed has stopped, or holds no readings.${last}`];
  if (status.backlog_frames >= 1 && age > BEHIND_S) {
    const waiting = Math.round(status.backlog_frames);
    return ["Falling behind", `This is the network ${duration(age)} ago. Frames waiting: ${waiting}.`];
  }
  return estimate.frames ? null : ["No data yet", "The daemon is connected, and waits for the first frame."];
}

export function showHeader({ estimate, view }, alarm) {
  const verdict = byId("verdict");
  fill(verdict, estimate?.frames ? [alarm && "Last known: ", markup(view.verdict)] : "No estimate");
  verdict.classList.toggle("changed", Boolean(view?.urgent));
  fill(byId("facts"), view && markup(view.facts));
  fill(byId("alarm"), alarm && [element("strong", {}, alarm[0]), " ", alarm[1]]);
  document.body.classList.toggle("outdated", Boolean(alarm));
  document.title = `${alarm ? alarm[0].toUpperCase() : verdict.textContent} · topowatch`;
  // The clock ticks with each answer, so that a frozen screen shows too.
  const clock = ` ${new Date().toISOString().slice(11, 19)}\u00a0UTC`;
  fill(byId("pulse"), element("strong", {}, alarm ? "Not live" : "● Live"), clock);
}
