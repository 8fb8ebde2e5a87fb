// What tells two runs of one file apart.

export const spelt = (name) => name.replaceAll("_", " ");

/** The settings that are not the defaults of the run's method. */
export function settingsOf({ settings }) {
  const defaults = { method: "auto", seed: 0, closed_form: settings.method === "auto" };
  return Object.fromEntries(Object.entries(settings).filter(([name, value]) => value !== (defaults[name] ?? null)));
}

export function settingsInWords(run) {
  const words = Object.entries(settingsOf(run)).map(([name, value]) => `${spelt(name)} ${value}`);
  return words.join(", ") || "default settings";
}
