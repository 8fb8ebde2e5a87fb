// The live page: asks the server for what is new, about once a second.

import { byId, element } from "./dom.js";
import { History } from "./history.js";
import { showRun } from "./run.js";
import * as server from "./server.js";
import { Refusal, isSignedIn, request, signIn, signOut, takeTokenFromLink } from "./session.js";
import { hasEnded } from "./summary.js";

const PAUSE = 1000;
const PATIENCE = 10_000; // for one answer
const PAGE = 1000; // the most that the server gives of any list

let listed = 20;
let view = null; // the last answer
let heard = null;
let history = new History();
let watching = new AbortController();

/** Starts afresh, after anything that changes what the page should ask for. */
async function watch() {
  watching.abort();
  const { signal } = (watching = new AbortController());
  takeTokenFromLink();
  if (!isSignedIn()) return showSignIn("");
  for (let wait = false; !signal.aborted; ) {
    const pause = new Promise((resume) => setTimeout(resume, PAUSE));
    const { missing, error } = await catchUp(wait, signal).catch((error) => ({ error }));
    if (signal.aborted) return;
    if (error?.status === 401) return showSignIn("The server does not accept this browser's token.");
    if (error) server.showDisconnected(heard, view);
    else show(missing);
    // While a run can still end, the server does the waiting, and so can tell of the end at once.
    wait = !error && view.run !== null && !hasEnded(view.run);
    if (!wait) await pause;
  }
}

/** Gives the id of the run that the address names, as `missing`, if the server has none. */
async function catchUp(wait, signal) {
  const pinned = new URLSearchParams(location.hash.slice(1)).get("run");
  // With no run named, the page follows the one under way, or else the newest.
  const wanted = () => pinned || view?.server.run || view?.runs[0]?.id || "";
  const chosen = () => (wanted() === missing ? "" : wanted());
  let missing = null;
  for (let more = true; more; wait = false) {
    const run = chosen();
    try {
      more = (await ask(run, wait, signal)) || run !== chosen();
    } catch (error) {
      if (error.status !== 404 || !run) throw error;
      missing = run;
    }
  }
  return { missing: pinned && missing };
}

/** Takes in one answer, and says whether the server has more to tell at once. */
async function ask(run, wait, signal) {
  const known = run === view?.run?.id ? history : new History();
  const query = new URLSearchParams({ run, wait, limit: listed, after: known.last.round, offset: known.events.length });
  const response = await request(`view?${query}`, { signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE)]) });
  const answer = await response.json();
  signal.throwIfAborted();
  // A restarted server may have repeated rounds, whose records it has then replaced.
  const restarted = known.last.round > 0 && answer.server.started !== view.server.started;
  [view, heard, history] = [answer, Date.now() / 1000, restarted ? new History() : known];
  if (!restarted) history.add(answer.rounds, answer.events);
  return restarted || answer.rounds.length === PAGE || answer.events.length === PAGE;
}

function show(missing) {
  byId("sign-in").hidden = byId("empty").hidden = true;
  byId("sign-out").hidden = false;
  server.showConnected(view.server);
  server.showRuns(view.runs, view.run?.id, view.runs.length === listed && listed < PAGE && listMore);
  if (view.run) {
    byId("download").hidden = !view.run.has_model;
    showRun(view.run, history, view.workers);
  } else if (missing) {
    server.showEmpty("No such run", element("p", `This server has no run ${missing}. It may have been deleted.`));
  } else {
    server.showNoRuns(view.workers);
  }
}

function listMore() {
  listed = Math.min(5 * listed, PAGE);
  watch();
}

function showSignIn(refusal) {
  signOut();
  document.title = "Sign in · manyclass";
  server.showConnection("signed-out", "", null);
  byId("board").hidden = byId("sign-out").hidden = true;
  byId("sign-in").hidden = false;
  byId("refusal").textContent = refusal;
}

byId("sign-in").onsubmit = async (event) => {
  event.preventDefault();
  try {
    await signIn(byId("token").value.trim());
    event.target.reset();
    watch();
  } catch (error) {
    showSignIn(error instanceof Refusal ? "That is not this server's token." : "The server is not answering.");
  }
};

byId("sign-out").onclick = () => {
  signOut();
  watch();
};

// A plain link could not carry the token.
byId("download").onclick = async ({ target: button }) => {
  const { id } = view.run;
  button.disabled = true;
  try {
    const href = URL.createObjectURL(await (await request(`runs/${id}/model`)).blob());
    element("a", { href, download: `${id}.safetensors` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    alert(`The model could not be downloaded: ${error.message}`);
  }
  button.disabled = false;
};

addEventListener("hashchange", watch);
addEventListener("storage", watch); // Another tab has signed in or out.
watch();
