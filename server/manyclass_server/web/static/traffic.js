// What a run moved, beside what averaging the full model at every step would have.

import { bar, element, fill } from "./dom.js";
import { counted, rough, size, whole } from "./format.js";

const everyStep = (run) => 2 * run.shards.length * run.steps * run.model_bytes;
export const moved = ({ communication }) => communication.bytes_down + communication.bytes_up;

export function saving(run) {
  if (!everyStep(run)) return `in ${counted(run.communication.rounds, "round")}`;
  const ratio = everyStep(run) / moved(run);
  const [kind, words] = ratio >= 1 ? ["better", `${times(ratio)} less`] : ["worse", `${times(1 / ratio)} more`];
  return [element(`b.${kind}`, words), " than averaging at every step would move"];
}

const times = (ratio) => `${ratio < 10 ? ratio.toFixed(1) : rough(Math.round(ratio))}×`;

export function showTraffic(run) {
  const { rounds, pulls, pushes, bytes_down, bytes_up, bytes_of_rows } = run.communication;
  const [measured, computed] = [moved(run), everyStep(run)];
  const line = (name, source, bytes, note) => element(
    "div.amount",
    element("p", element("span", name, " ", element("span.tag", source)), element("b", bytes ? size(bytes) : "–")),
    bar([source, bytes / Math.max(measured, computed)]),
    note && element("p.note", note),
  );
  const counts = [
    ["Rounds", whole(rounds)],
    ["Pulls", whole(pulls)],
    ["Pushes", whole(pushes)],
    ["Down", size(bytes_down)],
    ["Up", size(bytes_up)],
  ];
  const rows = bytes_of_rows > 0 && `Includes ${size(bytes_of_rows)} of rows sent to workers`;
  const sum = `2 × ${counted(run.shards.length, "shard")} × ${counted(run.steps, "step")} × ${size(run.model_bytes)}`;
  fill(
    "traffic",
    line("This run", "measured", measured, rows),
    line("Averaging the full model at every step", "computed", computed, computed ? sum : "No steps to compare"),
    element("dl", counts.map(([name, value]) => element("div", element("dt", name), element("dd", value)))),
  );
}
