// What the charts of one run, and of two, have in them.

import { duration, loss, percent, rough, size, tick, tickPercent, whole } from "./format.js";
import { plot } from "./plot.js";
import { around, counting, forLosses, fromZero } from "./scales.js";

const MOST_BOUNDARIES = 60;
const LOSS = { scale: forLosses, format: tick };
const SHARE = { scale: around, format: tickPercent };
const AMOUNT = { scale: fromZero, format: tick };

const upTo = (title, last) => ({ title, format: whole, scale: (_, count) => counting(last, count) });

/** `across` names what goes along the chart: "round" or "seconds". */
function curve(points, kind, name, format, across = "round") {
  return {
    kind,
    points: points.map((point) => ({ ...point, x: point[across], y: point.value })),
    words: ({ round, stage, seconds, y }) => [
      `${name} ${format(y)}`,
      `round ${whole(round)}, ${stage ? `stage ${stage}, ` : ""}${duration(seconds)}`,
    ],
  };
}

export function showCharts(history, ended) {
  const { train_loss, valid_loss, valid_top1 } = history.curves;
  const absent = (what) => (ended ? `This run had no ${what}.` : `No ${what} yet.`);
  const losses = [curve(train_loss, "train", "training", loss), curve(valid_loss, "valid", "validation", loss)];
  plot("loss", { ...byRound(history), y: LOSS, series: losses }, absent("loss to show"));
  const top1 = curve(valid_top1, "valid", "top-1", percent);
  plot("top1", { ...byRound(history), y: SHARE, series: [top1] }, absent("validation"));
  plot("schedule", schedule(history.stages), absent("stages of local steps"));
}

/** Validation goes by time, since two runs' rounds may differ in length. */
export function showPairedCharts(first, second) {
  const both = (name, format, across) => [
    curve(first.curves[name], "first", "A:", format, across),
    curve(second.curves[name], "second", "B:", format, across),
  ];
  const seconds = { ...AMOUNT, title: "seconds" };
  const rounds = upTo("round", Math.max(first.last.round, second.last.round));
  const absence = "Neither run has this to show.";
  plot("pair-top1", { x: seconds, y: SHARE, series: both("valid_top1", percent, "seconds") }, absence);
  plot("pair-valid", { x: seconds, y: LOSS, series: both("valid_loss", loss, "seconds") }, absence);
  plot("pair-train", { x: rounds, y: LOSS, series: both("train_loss", loss) }, absence);
  plot("pair-moved", { x: rounds, y: { ...AMOUNT, format: size }, series: both("moved", size) }, absence);
}

/** Phases are named bands, with recovery's tinted, and a dotted line starts each stage. */
function byRound({ phases, stages, last }) {
  const every = Math.ceil(stages.length / MOST_BOUNDARIES);
  const starts = (spans, kind) => spans.map(({ first }) => ({ x: first - 0.5, kind }));
  return {
    x: upTo("round", last.round),
    bands: phases.map(({ phase, first, last }) => ({ name: phase, first: first - 0.5, last: last + 0.5, tinted: phase === "recovery" })),
    rules: [...starts(stages.filter((_, place) => place % every === 0), "stage"), ...starts(phases.slice(1), "phase")],
  };
}

function schedule(stages) {
  const points = (name) => stages.map((one) => ({ x: one.stage, y: one[name] })).filter(({ y }) => y != null);
  return {
    x: upTo("stage", Math.max(...stages.map(({ stage }) => stage))),
    y: { format: whole, scale: (values, count) => fromZero(values, count, 1) },
    right: AMOUNT,
    series: [
      { kind: "steps", bars: true, points: points("local_steps"), words: ({ x, y }) => [`stage ${x}: ${whole(y)} local steps`] },
      { kind: "step-size", right: true, points: points("step_size"), words: ({ x, y }) => [`stage ${x}: step size ${rough(y)}`] },
    ],
  };
}
