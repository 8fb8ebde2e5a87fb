// Elements are made here and nowhere else. Strings only ever become text, never markup.

export const byId = (id) => document.getElementById(id);

/** element("span.badge.failed", {title}, ...children). Children that are null or false are left out. */
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(made, children.shift());
  made.append(...present(children));
  return made;
}

/** drawing("line.level", {x1, x2, y1, y2}, ...children) is an SVG element with these attributes. */
export function drawing(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  made.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/**
 * What has not changed stays in place, so that selection and scrolling survive an update.
 * Focus follows an element's id, so whatever can take focus needs one.
 */
export function fill(id, ...children) {
  const [parent, wanted] = [byId(id), present(children)];
  const focused = document.activeElement;
  while (parent.children.length > wanted.length) parent.lastElementChild.remove();
  wanted.forEach((child, place) => {
    const old = parent.children[place];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  if (!focused.isConnected) byId(focused.id)?.focus({ preventScroll: true });
}

/** `parts` are [class, share of the whole width] pairs. */
export function bar(...parts) {
  const segments = parts.filter(([, share]) => share > 0).map(([kind, share]) => {
    const segment = element(`i.${kind}`);
    segment.style.width = `${(100 * share).toFixed(1)}%`;
    return segment;
  });
  return element("div.bar", segments);
}

export function table(kind, headings, rows) {
  const line = (tag, cells) => element("tr", cells.map((cell) => element(tag, cell)));
  return element(
    `table.${kind}`,
    element("thead", line("th", headings)),
    element("tbody", rows.map((cells) => line("td", cells))),
  );
}

export const nothing = (words) => element("p.nothing", words);

const present = (children) => children.flat().filter((child) => child != null && child !== false);
