// Two runs side by side: their results, settings, traffic and curves.

import { showPairedCharts } from "./charts.js";
import { byId, element, fill, table } from "./dom.js";
import { capital, duration, loss, moment, percent, signed, size, whole } from "./format.js";
import { settingsOf, spelt } from "./settings.js";
import { badge, hasEnded, scoreOf, titleOf } from "./summary.js";
import { moved } from "./traffic.js";

const less = -1;
const more = 1;
const points = (by) => `${signed(100 * by, 1)} points`;
const either = (format) => (by) => `${by < 0 ? "−" : "+"}${format(Math.abs(by))}`;

// Each line has a name, a run's value, its format, a difference's format, and which way is better.
const RESULTS = [
  ["Validation top-1", (run) => scoreOf(run).top1, percent, points, more],
  ["Validation loss", (run) => scoreOf(run).log_loss, loss, either(loss), less],
  ["Time", (run) => run.seconds, duration, either(duration), less],
  ["Model kept", (run) => (run.has_model ? run.kept : hasEnded(run) && "none"), (name) => capital(name || "–")],
  ...["rows", "classes"].map((name) => [capital(name), (run) => run[name] || null, whole, either(whole)]),
  ["Features", (run) => run.width || null, whole, either(whole)],
];
const TRAFFIC = [
  ["Moved", moved, size, either(size), less],
  ...["down", "up"].map((way) => [capital(way), (run) => run.communication[`bytes_${way}`], size, either(size), less]),
  ...["rounds", "pulls", "pushes"].map((name) => [capital(name), (run) => run.communication[name], whole, either(whole)]),
];

const keys = () => [element("span.key.first", "A"), element("span.key.second", "B")];

/** Each of the two is a feed: a run and its history. */
export function showComparison(first, second) {
  const runs = [first.run, second.run];
  document.title = `${runs.map(titleOf).join(" and ")} · manyclass`;
  byId("board").hidden = byId("run").hidden = byId("pair").hidden = false;
  byId("single").hidden = true;
  fill("heading", element("h1", "Two runs"));
  fill("pair-runs", runs.map(card));
  fill("pair-results", figures(RESULTS, runs));
  fill("pair-traffic", figures(TRAFFIC, runs));
  fill("pair-settings", settings(runs));
  showPairedCharts(first.history, second.history);
}

function card(run, place) {
  return element(
    "div.card",
    element("div.named", keys()[place], element("a", { id: `alone-${place}`, href: `#run=${run.id}` }, titleOf(run))),
    element("p.note", badge(run.state), " ", moment(run.created)),
    run.reason !== "" && element("p.note", capital(run.reason)),
  );
}

function figures(lines, runs) {
  const rows = lines.map(([name, valueOf, format, difference, better]) => {
    const [a, b] = runs.map(valueOf);
    const differs = difference && a != null && b != null && format(a) !== format(b);
    const kind = !better ? "span" : (b - a) * better > 0 ? "b.better" : "b.worse";
    return [name, format(a), format(b), differs && element(kind, difference(b - a))];
  });
  return table("pair", ["", ...keys(), "B − A"], rows);
}

/** Those that either run has set, with the ones that differ first. */
function settings(runs) {
  const [a, b] = runs.map((run) => ({ ...run.settings, shards: run.shards.length }));
  const names = new Set(["method", "seed", "shards", ...runs.flatMap((run) => Object.keys(settingsOf(run)))]);
  const { differing = [], same = [] } = Object.groupBy(names, (name) => (a[name] === b[name] ? "same" : "differing"));
  const row = (tag) => (name) => [capital(spelt(name)), ...[a, b].map((one) => element(tag, String(one[name] ?? "default")))];
  return table("pair", ["", ...keys()], [...differing.map(row("mark")), ...same.map(row("span"))]);
}
