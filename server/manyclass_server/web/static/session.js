// The token, and requests that carry it.
// It is kept in local storage rather than a cookie, which would go to every port of the host.

const KEY = "manyclass token";

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** Moves a token from the address bar, and so from the tab's history, into storage. */
export function takeTokenFromLink() {
  const fields = new URLSearchParams(location.hash.slice(1));
  if (!fields.has("token")) return;
  localStorage.setItem(KEY, fields.get("token"));
  fields.delete("token");
  history.replaceState(null, "", fields.size ? `#${fields}` : location.pathname);
}

/** Only the read token is stored, whichever was typed. */
export async function signIn(token) {
  const response = await request("read-token", { token });
  localStorage.setItem(KEY, (await response.json()).token);
}

export const signOut = () => localStorage.removeItem(KEY);
export const isSignedIn = () => KEY in localStorage;

export async function request(route, { signal, token = localStorage.getItem(KEY) } = {}) {
  if (!/^[ -~]+$/.test(token)) throw new Refusal(401, "no header can hold this token");
  const response = await fetch(`api/v1/${route}`, { headers: { Authorization: `Bearer ${token}` }, signal });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Refusal(response.status, problem.detail ?? response.statusText);
}
