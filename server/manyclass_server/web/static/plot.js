// Draws a figure as SVG, and reads a point out under the pointer or the arrow keys.
//
// A figure is {x, y, right, series, bands, rules}. An axis is {scale, format, title}, where `scale`
// takes the axis's values and how many ticks fit. A series is {kind, points, words, bars, right},
// where `kind` is its class, a point has x and y, and `words` gives a point's lines of text.
// Bands {first, last, name, tinted} and rules {x, kind} lie behind the series. Colours are the CSS's.

import { byId, drawing, element } from "./dom.js";

const MOST_POINTS = 1000; // more than a chart has pixels across
const MOST_MARKERS = 40;
const LETTER = 6.6; // pixels, about
const [TOP, BOTTOM] = [22, 38];
const NAME_ROOM = 56;

const resizing = new ResizeObserver((entries) => entries.forEach(({ target }) => render(target)));

/** `absence` is shown where there are no points. */
export function plot(id, figure, absence) {
  const chart = byId(id);
  const series = figure.series.filter(({ points }) => points.length).map((one) => ({ ...one, points: thinned(one.points) }));
  chart.figure = { bands: [], rules: [], ...figure, series };
  chart.dataset.absence = series.length ? "" : absence;
  chart.tabIndex = series.length ? 0 : -1;
  if (!chart.firstChild) prepare(chart);
  render(chart);
}

/** The lowest and highest point of each stretch, so that no spike is lost, and both ends. */
function thinned(points) {
  if (points.length <= MOST_POINTS) return points;
  const stretch = Math.ceil((2 * points.length) / MOST_POINTS);
  const kept = new Set([points[0], points.at(-1)]);
  for (let start = 0; start < points.length; start += stretch) {
    const sorted = points.slice(start, start + stretch).sort((a, b) => a.y - b.y);
    kept.add(sorted[0]).add(sorted.at(-1));
  }
  return points.filter((point) => kept.has(point));
}

function prepare(chart) {
  chart.append(drawing("svg", { "aria-hidden": true }), element("i.spot"), element("p.readout", { role: "status" }));
  chart.role = "group";
  chart.ariaLabel = `${chart.parentElement.querySelector("h2").textContent} chart. Arrow keys read its points.`;
  chart.onpointermove = chart.onpointerdown = ({ clientX, clientY }) => {
    const { left, top } = chart.getBoundingClientRect();
    readOut(chart, nearest(chart.spots.flat(), clientX - left, clientY - top));
  };
  chart.onfocus = () => readOut(chart, chart.spot ?? chart.spots[0]?.at(-1));
  chart.onblur = () => readOut(chart, null);
  chart.onpointerleave = ({ pointerType }) => pointerType === "touch" || readOut(chart, null);
  chart.onkeydown = (event) => {
    const spot = chart.spot ?? chart.spots[0]?.at(-1);
    if (!spot || event.altKey || event.metaKey) return;
    const own = chart.spots[spot.series];
    const across = (step) => nearest(chart.spots.at((spot.series + step) % chart.spots.length), spot.left, spot.top);
    const moves = {
      ArrowLeft: own[own.indexOf(spot) - 1] ?? spot,
      ArrowRight: own[own.indexOf(spot) + 1] ?? spot,
      ArrowUp: across(-1),
      ArrowDown: across(1),
      Home: own[0],
      End: own.at(-1),
      Escape: null,
    };
    if (!Object.hasOwn(moves, event.key)) return;
    event.preventDefault();
    readOut(chart, moves[event.key]);
  };
  resizing.observe(chart);
}

/** Distance across counts for more, so that a sweep along a chart visits each point. */
function nearest(spots, x, y) {
  const distance = ({ left, top }) => Math.hypot(left - x, (top - y) / 4);
  return spots.reduce((best, spot) => (distance(spot) < distance(best) ? spot : best), spots[0]);
}

function readOut(chart, spot) {
  const [, mark, readout] = chart.children;
  chart.spot = spot;
  mark.hidden = !spot;
  const { kind, words } = chart.figure.series[spot?.series] ?? {};
  const text = spot ? words(spot.point).join("\n") : "";
  if (readout.textContent !== text) readout.textContent = text;
  if (!spot) return;
  mark.className = `spot ${kind}`;
  Object.assign(mark.style, { left: `${spot.left}px`, top: `${spot.top}px` });
  const { offsetWidth: width, offsetHeight: height } = readout;
  const left = Math.max(0, Math.min(spot.left - width / 2, chart.clientWidth - width));
  const top = spot.top > height + 12 ? spot.top - height - 12 : spot.top + 12;
  Object.assign(readout.style, { left: `${left}px`, top: `${top}px` });
}

function render(chart) {
  const { figure, spot, clientWidth: width, clientHeight: height } = chart;
  chart.spots = [];
  chart.firstChild.replaceChildren();
  if (width && figure.series.length) {
    const frame = frameOf(figure, width, height);
    chart.spots = figure.series.map(({ points, right }, series) => points.map((point) => (
      { series, point, left: frame.x.at(point.x), top: frame[right ? "right" : "y"].at(point.y) }
    )));
    chart.firstChild.append(
      ...backdrop(figure, frame),
      ...axes(frame),
      ...figure.series.map((one, place) => marks(one, chart.spots[place], frame)),
    );
  }
  // A new round must not take away the point that somebody is reading.
  readOut(chart, chart.spots[spot?.series]?.find(({ point }) => point.x === spot.point.x));
}

/** The plotting area's edges, and the axes with `at`, which turns a value into pixels. */
function frameOf(figure, width, height) {
  const bottom = height - BOTTOM;
  const values = (series, key) => series.flatMap(({ points }) => points.map((point) => point[key]));
  const placed = (axis, scale, from, to) => ({ ...axis, ...scale, at: (value) => from + scale.share(value) * (to - from) });
  const upright = (axis, series) => placed(axis, axis.scale(values(series, "y"), (bottom - TOP) / 34), bottom, TOP);
  const room = (axis) => 10 + LETTER * Math.max(0, ...(axis?.ticks ?? []).map((tick) => axis.format(tick).length));
  const sides = Object.groupBy(figure.series, ({ right }) => (right ? "right" : "y"));
  const [y, right] = ["y", "right"].map((side) => sides[side] && upright(figure[side], sides[side]));
  const [start, end] = [room(y), width - room(right)];
  const x = placed(figure.x, figure.x.scale(values(figure.series, "x"), (end - start) / 55), start, end);
  return { x, y, right, start, end, bottom };
}

function axes({ x, y, right, start, end, bottom }) {
  const labels = (axis, kind, place) => (axis?.ticks ?? []).map((tick) => drawing(`text.${kind}`, place(axis.at(tick)), axis.format(tick)));
  return [
    ...(y?.ticks ?? []).map((tick) => drawing("line.level", { x1: start, x2: end, y1: y.at(tick), y2: y.at(tick) })),
    ...labels(y, "left", (at) => ({ x: start - 6, y: at + 4 })),
    ...labels(right, "right", (at) => ({ x: end + 6, y: at + 4 })),
    ...labels(x, "below", (at) => ({ x: at, y: bottom + 16 })),
    drawing("text", { x: (start + end) / 2, y: bottom + 33 }, x.title),
  ];
}

/** A tinted band may be brief, so its name has first claim to the room. */
function backdrop({ bands, rules }, { x, start, end, bottom }) {
  const spans = bands.map((band) => ({ ...band, from: x.at(band.first), to: x.at(band.last) }));
  const named = [];
  for (const { name, from, to } of spans.toSorted((a, b) => b.tinted - a.tinted || b.to - b.from - (a.to - a.from))) {
    const middle = Math.min(Math.max((from + to) / 2, start + NAME_ROOM / 2), end - NAME_ROOM / 2);
    if (named.every((other) => Math.abs(other.middle - middle) >= NAME_ROOM)) named.push({ name, middle });
  }
  return [
    ...spans.filter(({ tinted }) => tinted).map(({ from, to }) => drawing("rect.band", { x: from, y: TOP, width: to - from, height: bottom - TOP })),
    ...rules.map((rule) => drawing(`line.${rule.kind}`, { x1: x.at(rule.x), x2: x.at(rule.x), y1: TOP, y2: bottom })),
    ...named.map(({ name, middle }) => drawing("text", { x: middle, y: TOP - 6 }, name)),
  ];
}

function marks({ kind, bars }, spots, { x, bottom }) {
  const width = Math.min(0.65 * (x.at(1) - x.at(0)), 64);
  const shapes = bars
    ? spots.map(({ left, top }) => drawing("rect", { x: left - width / 2, y: top, width, height: bottom - top, rx: 3 }))
    : [
        drawing("polyline", { points: spots.map(({ left, top }) => `${left.toFixed(1)},${top.toFixed(1)}`).join(" ") }),
        ...(spots.length > MOST_MARKERS ? [] : spots).map(({ left, top }) => drawing("circle", { cx: left, cy: top, r: 3 })),
      ];
  return drawing(`g.series.${kind}`, {}, ...shapes);
}
