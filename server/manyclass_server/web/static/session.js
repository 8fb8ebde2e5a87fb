// The read token, and requests that carry it.
// It is kept in local storage rather than a cookie, which would go to every port of the host.

const KEY = "manyclass token";
const PATIENCE = 10_000; // for one answer

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** What follows a link's "#". A plus is no space there, since a token may hold one. */
export const fieldsOf = (link) => new URLSearchParams(link.split("#").slice(1).join("#").replaceAll("+", "%2B"));

/** Takes a token out of the address bar, and so out of the tab's history. */
export function takeTokenFromLink() {
  const fields = fieldsOf(location.hash);
  const token = fields.get("token");
  fields.delete("token");
  if (token !== null) history.replaceState(null, "", fields.size ? `#${fields}` : location.pathname);
  return token;
}

/** Stores the read token, whichever was given, and nothing if the server refuses it. */
export async function signIn(token, signal) {
  localStorage.setItem(KEY, (await request("read-token", signal, token)).token);
}

export const signOut = () => localStorage.removeItem(KEY);
export const storedToken = () => localStorage.getItem(KEY);

export async function request(route, signal, token = storedToken()) {
  const response = await respond(route, token, AbortSignal.any([signal, AbortSignal.timeout(PATIENCE)]));
  const answer = await response.json();
  signal.throwIfAborted();
  return answer;
}

export async function respond(route, token, signal) {
  if (!/^[ -~]+$/.test(token)) throw new Refusal(401, "no header can hold this token");
  const response = await fetch(`api/v1/${route}`, { headers: { Authorization: `Bearer ${token}` }, signal });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Refusal(response.status, problem.detail ?? response.statusText);
}
