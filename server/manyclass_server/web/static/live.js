// The live page: asks the server for what is new, about once a second.

import { showComparison } from "./comparison.js";
import { byId, element } from "./dom.js";
import { askToDownload } from "./download.js";
import { Feed, PAGE } from "./feed.js";
import { showRun } from "./run.js";
import * as server from "./server.js";
import { Refusal, fieldsOf, signIn, signOut, storedToken, takeTokenFromLink } from "./session.js";
import { hasEnded } from "./summary.js";

const PAUSE = 1000;

const [first, second] = [new Feed(), new Feed()];
let listed = 20;
// A token that the server has yet to judge. An earlier release's page may have stored the server's own.
let offered = storedToken();
let watching = new AbortController();

/** Starts afresh, after anything that changes what the page should ask for. */
async function watch() {
  watching.abort();
  const { signal } = (watching = new AbortController());
  offered = takeTokenFromLink() ?? offered;
  byId("bad-link").hidden = true;
  for (let wait = false; !signal.aborted; ) {
    const pause = new Promise((resume) => setTimeout(resume, PAUSE));
    if (!offered && !storedToken()) return showSignIn("");
    const { error, ...shown } = await catchUp(wait, signal).catch((error) => ({ error }));
    if (signal.aborted) return;
    if (error?.status === 401) {
      forget();
      return showSignIn("The server does not accept that token.");
    }
    byId("sign-in").hidden = true;
    byId("sign-out").hidden = false;
    if (error) server.showDisconnected(first.heard, first.view);
    else show(shown);
    // While a run can still end, the server does the waiting, and so can tell of the end at once.
    wait = !error && first.run !== null && !hasEnded(first.run);
    if (!wait) await pause;
  }
}

/** A link's token replaces the stored one only if it is good. */
async function tryOffered(signal) {
  try {
    await signIn(offered, signal);
  } catch (error) {
    if (error.status !== 401 || [null, offered].includes(storedToken())) throw error;
    byId("bad-link").hidden = false;
  }
  offered = null;
}

/** `missing` is a run that the address names and the server lacks. */
async function catchUp(wait, signal) {
  if (offered) await tryOffered(signal);
  const fields = fieldsOf(location.hash);
  const [pinned, other] = [fields.get("run"), fields.get("with")];
  // With no run named, the page follows the first of the list: the one under way, or else the newest.
  const lost = await first.catchUp(() => pinned || first.view?.runs[0]?.id || "", { wait, limit: listed, signal });
  return { missing: (pinned && lost) || (other && (await second.catchUp(() => other, { signal }))), other };
}

function show({ missing, other }) {
  const { run, runs, workers } = first.view;
  byId("empty").hidden = true;
  server.showConnected(first.view.server);
  server.showRuns(runs, run?.id, runs.length === listed && listed < PAGE && listMore);
  if (missing) return server.showEmpty("No such run", element("p", `This server has no run ${missing}. It may have been deleted.`));
  if (!run) return server.showNoRuns(workers);
  server.showOthers(runs.filter(({ id }) => id !== run.id), other && second.run);
  byId("download").hidden = !run.has_model || Boolean(other);
  if (other) showComparison(first, second);
  else showRun(run, first.history, workers);
}

function listMore() {
  listed = Math.min(5 * listed, PAGE);
  watch();
}

function forget() {
  offered = null;
  signOut();
}

function showSignIn(refusal) {
  document.title = "Sign in · manyclass";
  server.showConnection("signed-out", "", null);
  byId("board").hidden = byId("sign-out").hidden = byId("bad-link").hidden = true;
  byId("sign-in").hidden = false;
  byId("refusal").textContent = refusal;
}

byId("sign-in").onsubmit = async (event) => {
  event.preventDefault();
  const typed = byId("token").value.trim();
  const link = fieldsOf(typed);
  try {
    await signIn(link.get("token") ?? typed, watching.signal);
    event.target.reset();
    if (link.has("run")) history.replaceState(null, "", `#${new URLSearchParams({ run: link.get("run") })}`);
    watch();
  } catch (error) {
    showSignIn(error instanceof Refusal ? "That is not this server's token." : "The server is not answering.");
  }
};

byId("sign-out").onclick = () => {
  forget();
  watch();
};

byId("download").onclick = () => askToDownload(first.run.id);

byId("other").onchange = ({ target: { value } }) => {
  location.hash = new URLSearchParams({ run: first.run.id, ...(value && { with: value }) });
};

addEventListener("hashchange", watch);
// Another tab has signed in or out.
addEventListener("storage", () => {
  if (!storedToken()) forget();
  watch();
});
watch();
