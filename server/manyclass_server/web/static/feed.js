// One run as the server last told of it, kept up by asking only for what is new.

import { History } from "./history.js";
import { request } from "./session.js";

export const PAGE = 1000; // the most that the server gives of any list

export class Feed {
  view = null; // the last answer
  heard = null; // when it came
  history = new History();

  get run() {
    return this.view?.run;
  }

  /** Follows the run that `wanted` names, which an answer may change. Gives its id if the server has no such run. */
  async catchUp(wanted, { wait = false, limit = 1, signal }) {
    let missing = null;
    const chosen = () => (wanted() === missing ? "" : wanted());
    for (let more = true; more; wait = false) {
      const run = chosen();
      try {
        more = (await this.#ask({ run, wait, limit }, signal)) || run !== chosen();
      } catch (error) {
        if (error.status !== 404 || !run) throw error;
        missing = run;
      }
    }
    return missing;
  }

  /** Takes in one answer, and says whether the server has more to tell at once. */
  async #ask(question, signal) {
    const known = question.run === this.run?.id ? this.history : new History();
    const query = new URLSearchParams({ ...question, after: known.last.round, offset: known.events.length });
    const view = await request(`view?${query}`, signal);
    // A restarted server may have repeated rounds, whose records it has then replaced.
    const restarted = known.last.round > 0 && view.server.started !== this.view.server.started;
    Object.assign(this, { view, heard: Date.now() / 1000, history: restarted ? new History() : known });
    if (!restarted) known.add(view.rounds, view.events);
    return restarted || view.rounds.length === PAGE || view.events.length === PAGE;
  }
}
