// The lists under the charts: workers, scores and events.

import { bar, element, fill, nothing, table } from "./dom.js";
import { capital, clock, duration, loss, percent, ranges, rough, whole } from "./format.js";
import { noEffort } from "./history.js";
import { badge, hasEnded } from "./summary.js";

const ACTIVITIES = ["compute", "transfer", "wait"];
const MOST_EVENTS = 200;

/** Every worker that has had a part in the run. `connected` are the server's workers now, if known. */
export function showWorkers(run, { efforts, last }, connected) {
  const underWay = connected && !hasEnded(run) && run.state !== "queued";
  const live = new Map(underWay ? connected.map((worker) => [worker.name, worker]) : []);
  const names = [...new Set([...live.keys(), ...efforts.keys()])];
  const rows = names.sort(new Intl.Collator("en", { numeric: true }).compare).map((name) => {
    const effort = efforts.get(name) ?? noEffort();
    const state = underWay ? (live.get(name)?.state ?? "lost") : Object.hasOwn(last.workers, name) ? null : "lost";
    const held = (last.holders ?? []).flatMap((holder, shard) => (holder === name ? [shard] : []));
    const seconds = ACTIVITIES.map((activity) => effort[`${activity}_seconds`]);
    const total = seconds.reduce((sum, spent) => sum + spent);
    return [
      element("div.named", element("span", name), state && badge(state)),
      ranges(underWay ? (live.get(name)?.shards ?? []) : held),
      rough(effort.rows ? Math.round(effort.rows / effort.row_seconds) : null),
      ...seconds.map(duration),
      bar(...ACTIVITIES.map((activity, place) => [activity, seconds[place] / total])),
    ];
  });
  const headings = ["Worker", "Shards", "Rows/s", "Computing", "Transferring", "Waiting", "Share of time"];
  fill("workers", rows.length ? table("workers", headings, rows) : nothing(underWay ? "No worker is connected." : "No round has been finished."));
}

export function showScores(run) {
  const cells = (score) => [percent(score?.top1), loss(score?.log_loss)];
  const kept = run.milestones.findLast(({ name }) => name === run.kept);
  const models = run.milestones.map((reached) => [
    element("div.named", element("span", capital(reached.name)), reached === kept && badge("kept")),
    ...cells(reached.score),
    duration(reached.seconds),
  ]);
  // Shards that were dealt at random score alike. Those that are files of their own may not.
  const sites = run.shards[0] === "shard 0" ? [] : run.shard_scores;
  const shards = sites.map((score, shard) => [run.shards[shard], ...cells(score), whole(run.shard_rows[shard])]);
  fill(
    "scores",
    models.length ? table("scores", ["Model", "Top-1", "Loss", "Reached at"], models) : nothing("No model has been scored."),
    shards.length > 0 && table("scores", ["Shard", "Top-1", "Loss", "Rows"], shards),
  );
}

export function showEvents({ events }) {
  const items = events.slice(-MOST_EVENTS).reverse().map(({ time, round, text, fault }) => element(
    fault ? "li.fault" : "li",
    element("span", capital(text)),
    element("time", `round ${round + 1}, ${clock(time)}`),
  ));
  const earlier = events.length - items.length;
  fill(
    "events",
    items.length ? element("ul", items) : nothing("Nothing to report."),
    earlier > 0 && nothing(`The REST API lists ${whole(earlier)} earlier ones.`),
  );
}
