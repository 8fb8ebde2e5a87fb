// What the live page shows around a run: the list of runs, the connection, and an empty server.

import { byId, element, fill } from "./dom.js";
import { clock, counted, moment, percent } from "./format.js";
import { settingsInWords } from "./settings.js";
import { hasEnded, scoreOf, titleOf } from "./summary.js";

const particulars = (run) => `${counted(run.shards.length, "shard")}, ${settingsInWords(run)}`;

export function showRuns(runs, shown, showMore) {
  const links = runs.flatMap((run) => {
    const { top1 } = scoreOf(run);
    const link = element(
      `a.${run.state}`,
      { id: `run-${run.id}`, href: `#run=${run.id}`, title: titleOf(run), ariaCurrent: run.id === shown ? "page" : null },
      element("p", element("strong", titleOf(run)), top1 != null && element("span", percent(top1))),
      element("p", element("span.state", run.state), element("time", moment(run.created))),
      element("p.note", particulars(run)),
    );
    return [link, run.id === shown && element("button.skip", { id: "skip", onclick: () => byId("run").focus() }, "Skip to this run")];
  });
  byId("runs").hidden = runs.every(({ id }) => id === shown);
  fill("runs", element("h2", "Runs"), links, showMore && element("button.quiet", { id: "more", onclick: showMore }, "Show more"));
}

/** The runs to compare with. The `chosen` one may be too old for the list. */
export function showOthers(runs, chosen) {
  const others = chosen && !runs.some(({ id }) => id === chosen.id) ? [...runs, chosen] : runs;
  const options = others.map((run) => element("option", { value: run.id }, `${titleOf(run)} · ${moment(run.created)} · ${particulars(run)}`));
  fill("other", element("option", { value: "" }, chosen ? "Stop comparing" : "Compare with…"), options);
  const [menu, value] = [byId("other"), chosen?.id ?? ""];
  menu.hidden = !others.length;
  if (menu.value !== value) menu.value = value;
}

export function showEmpty(title, ...children) {
  document.title = "manyclass";
  byId("run").hidden = true;
  byId("board").hidden = byId("empty").hidden = false;
  fill("empty", element("h1", title), ...children);
}

export function showNoRuns(workers) {
  const command = (words) => element("pre", `manyclass ${words} --server HOST:PORT`);
  showEmpty(
    "No runs yet",
    element("p", "A run appears here as soon as it is submitted."),
    command("train DATA --out MODEL"),
    workers.length
      ? element("p", `Ready to work: ${workers.map(({ name }) => name).join(", ")}.`)
      : element("p", "It will need a worker, and none is connected."),
    !workers.length && command("worker"),
    element("p", "Set ", element("code", "MANYCLASS_TOKEN"), " to what ", element("code", "manyclass token"), " shows on the server."),
  );
}

export function showConnected({ workers, queued }) {
  const words = ["Live", counted(workers, "worker"), queued > 0 && `${queued} queued`];
  showConnection("live", words.filter(Boolean).join(" · "), null);
}

/** `view` is the server's last answer, and `heard` is when it came. */
export function showDisconnected(heard, view) {
  const embedded = view?.server.embedded;
  if (embedded && view.run && hasEnded(view.run)) {
    const advice = element("span", "To keep a page like this one, train with ", element("code", "--report report.html"), ".");
    showConnection("closed", "Server closed", [element("strong", "This run's server ended with it."), advice]);
    return;
  }
  document.title = ["Disconnected", view?.run && titleOf(view.run), "manyclass"].filter(Boolean).join(" · ");
  const since = heard ? `This is how things stood at ${clock(heard)}. ` : "";
  const next = embedded ? "A local run's server ends with it, so look where you started the run." : "Trying again…";
  const words = [element("strong", "The server is not answering."), element("span", since + next)];
  showConnection("disconnected", "Disconnected", words);
}

export function showConnection(state, words, notice) {
  document.body.className = state;
  if (byId("connection").textContent !== words) byId("connection").textContent = words;
  byId("offline").hidden = !notice;
  fill("offline", notice);
}
