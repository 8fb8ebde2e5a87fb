// One run's whole view, which the live page and the report share.

import { showCharts } from "./charts.js";
import { byId } from "./dom.js";
import { hasEnded, showSummary, titleOf } from "./summary.js";
import { showEvents, showScores, showWorkers } from "./tables.js";
import { showTraffic } from "./traffic.js";

export function showRun(run, history, workers) {
  const standing = run.state === "running" ? `${Math.round(100 * run.fraction)}%` : run.state;
  document.title = `${standing} · ${titleOf(run)} · manyclass`;
  byId("board").hidden = byId("run").hidden = byId("single").hidden = false;
  byId("pair").hidden = true;
  byId("single").classList.toggle("unstarted", history.last.round === 0);
  showSummary(run, history);
  showTraffic(run);
  showWorkers(run, history, workers);
  showScores(run);
  showEvents(history);
  showCharts(history, hasEnded(run));
}
