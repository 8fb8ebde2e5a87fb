// The top of a run's view: what it is, where it stands, and four figures.

import { bar, element, fill } from "./dom.js";
import { capital, counted, duration, loss, moment, percent, signed, size } from "./format.js";
import { settingsInWords } from "./settings.js";
import { moved, saving } from "./traffic.js";

const PHASES = {
  survey: "Measure the rows",
  projected: "Train a narrow model",
  recovery: "Widen it",
  finish: "Last steps",
};

export const hasEnded = (run) => ["succeeded", "failed", "cancelled"].includes(run.state);
const hasBegun = (run) => run.state !== "queued" || run.round > 0;
export const titleOf = (run) => run.name || `Run ${run.id}`;
export const badge = (state) => element(`span.badge.${state}`, state);

/** An ended run is judged by the model that it kept, which need not be its last. */
export function scoreOf(run) {
  const kept = hasEnded(run) && run.milestones.findLast(({ name }) => name === run.kept)?.score;
  return kept || { top1: run.valid_top1, log_loss: run.valid_loss };
}

export function showSummary(run, history) {
  const facts = [
    run.rows && counted(run.rows, "row"),
    run.classes && counted(run.classes, "class"),
    run.width && counted(run.width, "feature"),
    counted(run.shards.length, "shard"),
    settingsInWords(run),
    moment(run.created),
    run.name && run.id,
  ];
  fill(
    "heading",
    element("div.named", element("h1", { title: titleOf(run) }, titleOf(run)), badge(run.state)),
    element("p.facts", facts.filter(Boolean).map((fact) => element("span", fact))),
  );
  const notes = run.notes.length ? element("p.notice", run.notes.map((note) => element("span", note))) : null;
  fill("notices", run.reason ? explanation(run) : null, hasEnded(run) ? notes : lastFault(run, history));
  fill("phases", phases(run, history), progress(run));
  fill("figures", figures(run, history));
}

function explanation(run) {
  const lead = { queued: "Queued ", failed: "Failed: " }[run.state];
  const advice =
    run.has_model ? "The best model so far was kept."
    : hasEnded(run) ? `No model was kept.${run.bad_input ? " The data or the settings must change before another try." : ""}`
    : run.state === "waiting" && "The run carries on as soon as it can.";
  const words = lead ? lead + run.reason : capital(run.reason);
  return element(`p.notice.${run.state}`, element("strong", words), advice && element("span", advice));
}

/** The list of events is far down the page, and a fault should be seen at once. */
function lastFault(run, { events }) {
  const faults = events.filter(({ fault }) => fault);
  if (!faults.length) return null;
  const { text, round } = faults.at(-1);
  const others = faults.length > 1 ? `, after ${counted(faults.length - 1, "other fault")}` : "";
  const overcome = run.state === "running" && run.round > round;
  const when = `In round ${round + 1}${others}.${overcome ? " The run has carried on." : ""}`;
  return element(`p.notice.${overcome ? "overcome" : "fault"}`, element("strong", capital(text)), element("span", when));
}

function phases(run, history) {
  const seen = new Set(history.phases.map(({ phase }) => phase));
  const now = hasBegun(run) ? Object.keys(PHASES).indexOf(run.phase) : -1;
  const items = Object.entries(PHASES).map(([phase, purpose], place) => {
    const over = run.state === "succeeded" || place < now;
    const standing = over ? (seen.has(phase) ? "done" : "skipped") : place === now ? "now" : "ahead";
    const note = standing === "skipped" ? "Skipped" : purpose;
    return element(`li.${standing}`, element("strong", capital(phase)), element("span", note));
  });
  return element(`ol.${run.state}`, items);
}

function progress(run) {
  const place =
    !hasBegun(run) ? "Not started"
    : hasEnded(run) ? `${run.stage ? `${counted(run.stage, "stage")}, ` : ""}${counted(run.communication.rounds, "round")}`
    : capital(`${run.stage ? `stage ${run.stage}, ` : ""}round ${run.round + 1}`);
  const share = `${Math.round(100 * run.fraction)}%`;
  return element(
    `div.progress.${run.state}`,
    element("span.place", place),
    bar(["filled", run.fraction]),
    element("span", { title: "An estimate of the share of the work that is done" }, share),
  );
}

function figures(run, { curves }) {
  const { top1, log_loss } = scoreOf(run);
  const change = (points, value, better, words) => {
    if (value == null) return hasEnded(run) ? "not measured" : "not measured yet";
    if (points.length < 2) return "first measurement";
    const [{ round, value: first }] = points;
    if (value === first) return `as at round ${round}`;
    const kind = (value - first) * better > 0 ? "better" : "worse";
    return [element(`b.${kind}`, words(value - first)), ` since round\u00a0${round}`];
  };
  const pace = run.round ? `${duration(run.seconds / run.round)} a round` : "";
  return [
    figure("Validation top-1", percent(top1), change(curves.valid_top1, top1, 1, (by) => `${signed(100 * by, 1)} points`)),
    figure("Validation loss", loss(log_loss), change(curves.valid_loss, log_loss, -1, (by) => signed(by, 3))),
    figure("Traffic", size(moved(run)), saving(run)),
    figure("Time", duration(run.seconds), pace),
  ];
}

const figure = (name, value, note) =>
  element("div.card", element("h2", name), element("p.figure", value), element("p.note", note));
