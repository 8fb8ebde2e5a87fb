// Axes. Each has `ticks`, and `share`, which places a value from 0 to 1 along it.

const MARGIN = 0.06; // of the values' span, at each end

/** From `low` to `high` exactly, with about `count` round ticks at least `least` apart. */
export function linear(low, high, count, least = 0) {
  const rough = Math.max((high - low) / count, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => 1.2 * factor * power >= rough);
  const first = Math.ceil(low / step);
  const ticks = Array.from({ length: Math.floor(high / step) - first + 1 }, (_, place) => (first + place) * step);
  return { ticks, share: (value) => (value - low) / (high - low) };
}

export const counting = (last, count) => linear(0.5, last + 0.5, count, 1);
export const fromZero = (values, count, least) => linear(0, (1 + MARGIN) * Math.max(...values) || 1, count, least);

/** Around the values, even if they are all alike. */
export function around(values, count) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const margin = Math.max(MARGIN * (high - low), Math.abs(high) / 500) || 0.01;
  const scale = linear(low - margin, high + margin, count);
  return { ...scale, ticks: scale.ticks.filter((tick) => tick >= 0 || low < 0) };
}

/** Logarithmic where one stage that diverged would flatten all the others. */
export function forLosses(values, count) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  if (low <= 0 || high <= 10 * low) return around(values, count);
  const [bottom, top] = [Math.log10(low), Math.log10(high)];
  const margin = MARGIN * (top - bottom);
  const powers = linear(Math.floor(bottom), Math.ceil(top), count, 1).ticks;
  const factors = top - bottom < 3 ? [1, 2, 5] : [1];
  const share = (value) => (Math.log10(value) - bottom + margin) / (top - bottom + 2 * margin);
  const ticks = powers.flatMap((power) => factors.map((factor) => factor * 10 ** power));
  return { ticks: ticks.filter((tick) => share(tick) >= 0 && share(tick) <= 1), share };
}
