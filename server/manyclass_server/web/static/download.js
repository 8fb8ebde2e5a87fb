// A model can reveal rows, so downloading one takes the server's own token. The page does not keep it.

import { byId, element } from "./dom.js";
import { Refusal, respond } from "./session.js";

const REFUSALS = { 401: "That is not this server's token.", 403: "That token only watches. Give the server's own." };

export function askToDownload(id) {
  const [dialog, form, fault] = ["download-dialog", "download-form", "download-fault"].map(byId);
  const closing = new AbortController();
  dialog.onclose = () => {
    form.reset();
    closing.abort();
  };
  byId("download-cancel").onclick = () => dialog.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    const token = byId("own-token").value.trim();
    form.reset();
    [form.ariaBusy, fault.textContent] = ["true", ""];
    try {
      // A plain link could not carry the token.
      const href = URL.createObjectURL(await (await respond(`runs/${id}/model`, token, closing.signal)).blob());
      element("a", { href, download: `${id}.safetensors` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
      dialog.close();
    } catch (error) {
      fault.textContent = error instanceof Refusal ? (REFUSALS[error.status] ?? error.message) : "The server is not answering.";
    } finally {
      form.ariaBusy = null;
    }
  };
  fault.textContent = "";
  dialog.showModal();
}
