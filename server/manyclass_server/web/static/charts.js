// The three charts. Plotly reads markup in its labels, so no text of a user's may go into one.

import { byId } from "./dom.js";
import { duration } from "./format.js";

const CONFIG = { displayModeBar: false, responsive: true, showTips: false };
const MOST_POINTS = 1000; // more than a chart has pixels across
const MOST_MARKERS = 40;
const MOST_BOUNDARIES = 60;

const css = (name) => getComputedStyle(document.body).getPropertyValue(name).trim();

let drawn = {};

/** Draws only if there is something new, since that ends a hover. */
export function showCharts(history, ended) {
  const wanted = { history, round: history.last.round, ended, ink: css("--ink"), plotly: window.Plotly };
  if (Object.keys(wanted).every((key) => wanted[key] === drawn[key])) return;
  drawn = wanted;
  if (!window.Plotly) return;
  const { train_loss, valid_loss, valid_top1 } = history.curves;
  const absent = (what) => (ended ? `This run had no ${what}.` : `No ${what} yet.`);
  const losses = [curve(train_loss, "training", "--train", ".3f"), curve(valid_loss, "validation", "--valid", ".3f")];
  draw("loss", losses, byRound(history, lossAxis(losses)), absent("loss to show"));
  const top1 = [curve(valid_top1, "top-1", "--valid", ".1%")];
  draw("top1", top1, byRound(history, { tickformat: ".2~%" }), absent("validation"));
  draw("schedule", schedule(history.stages), byStage(history.stages), absent("stages of local steps"));
}

const redraw = () => drawn.history && showCharts(drawn.history, drawn.ended);
byId("plotly")?.addEventListener("load", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);

function draw(id, traces, layout, absence) {
  const chart = byId(id);
  const empty = traces.every((trace) => !trace.x.length);
  chart.dataset.absence = empty ? absence : "";
  if (empty) Plotly.purge(chart);
  else Plotly.react(chart, traces, { ...frame(), ...layout }, CONFIG);
}

function curve(all, name, colour, format) {
  const points = thinned(all);
  return {
    x: points.map(({ round }) => round),
    y: points.map(({ value }) => value),
    text: points.map(({ stage, seconds }) => `${stage ? `stage ${stage}, ` : ""}${duration(seconds)}`),
    mode: points.length > MOST_MARKERS ? "lines" : "lines+markers",
    line: { color: css(colour), width: 2 },
    marker: { size: name === "training" ? 4 : 7 },
    hovertemplate: `${name} %{y:${format}}<br>round %{x}, %{text}<extra></extra>`,
  };
}

/** The lowest and highest point of each stretch, so that no spike is lost, and both ends. */
function thinned(points) {
  if (points.length <= MOST_POINTS) return points;
  const stretch = Math.ceil((2 * points.length) / MOST_POINTS);
  const kept = new Set([points[0], points.at(-1)]);
  for (let start = 0; start < points.length; start += stretch) {
    const sorted = points.slice(start, start + stretch).sort((a, b) => a.value - b.value);
    kept.add(sorted[0]).add(sorted.at(-1));
  }
  return [...kept].sort((a, b) => a.round - b.round);
}

/** Logarithmic where one stage that diverged would flatten all the others. */
function lossAxis(curves) {
  const values = curves.flatMap(({ y }) => y);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  return low > 0 && high > 10 * low ? { type: "log", dtick: high < 1000 * low ? "D2" : null, minorloglabels: "complete" } : { type: "linear" };
}

function schedule(stages) {
  const x = stages.map(({ stage }) => stage);
  return [
    {
      type: "bar",
      x,
      y: stages.map(({ local_steps }) => local_steps),
      marker: { color: css("--steps") },
      hovertemplate: "stage %{x}: %{y:,} local steps<extra></extra>",
    },
    {
      x,
      y: stages.map(({ step_size }) => step_size),
      yaxis: "y2",
      mode: stages.length > MOST_MARKERS ? "lines" : "lines+markers",
      line: { color: css("--step-size"), width: 2 },
      marker: { size: 7 },
      cliponaxis: false,
      hovertemplate: "stage %{x}: step size %{y:.3g}<extra></extra>",
    },
  ];
}

function frame() {
  return {
    margin: { l: 8, r: 8, t: 22, b: 8 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: css("font-family"), size: 11, color: css("--muted") },
    hoverlabel: { bgcolor: css("--card"), bordercolor: css("--line"), font: { color: css("--ink") } },
    showlegend: false,
    dragmode: false, // or a chart would catch a phone's scrolling
  };
}

function axis(settings) {
  const plain = { automargin: true, fixedrange: true, zeroline: false, ticklabelstandoff: 4 };
  return { ...plain, gridcolor: css("--line"), nticks: 6, ...settings };
}

function counting(title, count) {
  const range = [0.5, count + 0.5];
  const ticks = count <= 12 ? { dtick: 1 } : { nticks: 9 };
  return axis({ title: { text: title, standoff: 6 }, range, showgrid: false, tickformat: ",d", ...ticks });
}

/** Phases are named bands, with recovery's tinted, and a dotted line starts each stage. */
function byRound({ phases, stages, last }, yaxis) {
  const tall = { yref: "paper", y0: 0, y1: 1, layer: "below" };
  const rule = (round, line) => ({ ...tall, type: "line", x0: round - 0.5, x1: round - 0.5, line });
  const every = Math.ceil(stages.length / MOST_BOUNDARIES);
  const boundary = { color: css("--boundary"), width: 1 };
  const shapes = [
    ...phases.filter(({ phase }) => phase === "recovery").map(({ first, last }) => (
      { ...tall, type: "rect", x0: first - 0.5, x1: last + 0.5, fillcolor: css("--recovery"), line: { width: 0 } }
    )),
    ...stages.filter((_, place) => place % every === 0).map(({ first }) => rule(first, { ...boundary, dash: "2px,3px" })),
    ...phases.slice(1).map(({ first }) => rule(first, boundary)),
  ];
  return { xaxis: counting("round", last.round), yaxis: axis(yaxis), shapes, annotations: names(phases, last.round) };
}

/** Each phase's name over its band. Recovery is brief, so its name has first claim to the room. */
function names(phases, rounds) {
  const room = (56 / byId("loss").clientWidth) * rounds;
  const claim = ({ phase, first, last }) => (phase === "recovery" ? Infinity : last - first);
  const placed = [];
  for (const { phase, first, last } of phases.toSorted((a, b) => claim(b) - claim(a))) {
    const x = Math.min(Math.max((first + last) / 2, 0.5 + room / 2), rounds + 0.5 - room / 2);
    if (placed.every((other) => Math.abs(other.x - x) >= room)) placed.push({ x, text: phase });
  }
  return placed.map((name) => ({ ...name, yref: "paper", y: 1, yanchor: "bottom", showarrow: false }));
}

function byStage(stages) {
  const steps = { rangemode: "tozero", nticks: 5 };
  const sizes = { overlaying: "y", side: "right", showgrid: false, tickmode: "auto", tickformat: ".3~g" };
  return {
    xaxis: counting("stage", stages.at(-1)?.stage),
    yaxis: axis(steps),
    yaxis2: axis({ ...steps, ...sizes, tickfont: { color: css("--step-size") } }),
    bargap: stages.length < 4 ? 0.7 : 0.35,
    barcornerradius: 3,
  };
}
