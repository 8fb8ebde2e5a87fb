// The report: a run that the file itself holds.

import { byId } from "./dom.js";
import { History } from "./history.js";
import { showRun } from "./run.js";

const { run, rounds, events } = JSON.parse(byId("record").textContent);
const history = new History();
history.add(rounds, events);
byId("connection").textContent = "Saved report";
showRun(run, history, null);
