// Numbers and times in words. A missing number is a dash.

const orDash = (format) => (value) => (value == null ? "–" : format(value));
const styled = (options) => orDash(new Intl.NumberFormat("en", options).format);

export const whole = styled({ maximumFractionDigits: 0 });
export const rough = styled({ maximumSignificantDigits: 3 });
export const tickPercent = styled({ style: "percent", maximumSignificantDigits: 5 });
const [plain, scientific] = ["standard", "scientific"].map((notation) => styled({ notation, maximumSignificantDigits: 6 }));
export const tick = (value) => (value && Math.abs(Math.log10(Math.abs(value))) >= 6 ? scientific : plain)(value);
export const loss = orDash((value) => value.toFixed(3));
export const percent = orDash((share) => `${(100 * share).toFixed(1)}%`);
export const signed = (value, digits) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(digits)}`;
export const capital = (words) => words.charAt(0).toUpperCase() + words.slice(1);

export function counted(count, noun) {
  const ending = count === 1 ? "" : /(s|sh)$/.test(noun) ? "es" : "s";
  return `${whole(count)} ${noun}${ending}`;
}

export function size(bytes) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  let unit = 0;
  for (; bytes >= 999.5 && unit < units.length - 1; unit++) bytes /= 1000;
  return `${rough(bytes)} ${units[unit]}`;
}

export function duration(seconds) {
  if (seconds > 0 && seconds < 0.0995) return `${Math.round(1000 * seconds)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const minutes = Math.floor(Math.round(seconds) / 60);
  if (minutes < 60) return `${minutes} min ${Math.round(seconds) % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

const since1970 = (options) => {
  const { format } = new Intl.DateTimeFormat(undefined, options);
  return (seconds) => format(1000 * seconds);
};

export const clock = since1970({ timeStyle: "medium" });
export const moment = since1970({ month: "short", day: "numeric", hour: "numeric", minute: "2-digit", second: "2-digit" });

/** [0, 1, 2, 5] is "0–2, 5". */
export function ranges(numbers) {
  const spans = [];
  for (const number of numbers) {
    if (spans.at(-1)?.[1] === number - 1) spans.at(-1)[1] = number;
    else spans.push([number, number]);
  }
  return spans.map(([low, high]) => (low === high ? low : `${low}–${high}`)).join(", ") || "–";
}
