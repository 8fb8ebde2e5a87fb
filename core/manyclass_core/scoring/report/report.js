// Shows the rows of the report's tables that the search finds.

const PAGE = 20;
const SHARES = new Set(["recall", "precision", "probability"]);
const search = document.querySelector("input");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function written(name, value) {
  if (!SHARES.has(name)) return value.toLocaleString("en");
  return value < 0 ? "–" : `${(value / 10).toFixed(1)}%`;
}

/** Row numbers, in order; but a class of just that name comes before those that only contain it. */
function matches(columns, query) {
  const [exact, others] = [[], []];
  for (let row = 0; row < columns.label.length; row++) {
    const label = query && columns.label[row].toLowerCase();
    if (label === query) exact.push(row);
    else if (label.includes(query) || columns.predicted?.[row].toLowerCase().includes(query)) others.push(row);
  }
  return exact.concat(others);
}

function attach(section, { total, columns }) {
  const names = Object.keys(columns);
  const kept = columns.label.length;
  const cell = (tag, name, text) =>
    element(tag, { className: typeof columns[name][0] === "string" ? "words" : "" }, text);
  const line = (row) => element("tr", {}, ...names.map((name) => cell("td", name, written(name, columns[name][row]))));
  const head = element("tr", {}, ...names.map((name) => cell("th", name, name.replace("_", " "))));
  const body = element("tbody", {});
  const table = element("table", {}, element("thead", {}, head), body);
  const ariaLabel = section.textContent;
  const status = element("p", { role: "status" });
  const more = element("button", { ariaLabel: `Show more: ${ariaLabel}` }, "Show more");
  const region = element("div", { className: "scrolls", tabIndex: 0, role: "region", ariaLabel }, table);
  section.append(region, status, more);

  let found;
  function extend() {
    body.append(...found.slice(body.rows.length, body.rows.length + PAGE).map(line));
    const [shown, matched, held, all] = [body.rows.length, found.length, kept, total].map((n) => written("", n));
    const part = kept < total ? ` This report holds ${held} of all ${all}.` : "";
    status.textContent = (found.length ? `${shown} of ${matched}.` : "None.") + part;
    const done = body.rows.length === found.length;
    if (done && document.activeElement === more) region.focus();
    more.hidden = done;
  }
  function restart() {
    found = matches(columns, search.value.trim().toLowerCase());
    body.replaceChildren();
    extend();
  }
  more.addEventListener("click", extend);
  search.addEventListener("input", restart);
  restart();
}

const bytes = Uint8Array.fromBase64(document.getElementById("data").textContent);
const tables = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
for (const [name, table] of Object.entries(tables)) attach(document.getElementById(name), table);
