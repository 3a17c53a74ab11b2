// The page of one study. It follows the study's state without ever reloading under a reader.

import { clearAlert, dismissAction, reloadAction, showAlert, showLostContact } from "./alerts.js";
import { patch } from "./patch.js";
import { Reading } from "./reading.js";
import { getJson, keepPolling, reviewerName, sendJson } from "./requests.js";

const IDLE_POLL_MS = 2000;
const BUSY_POLL_MS = 400;

const page = document.getElementById("study");
const { url, studyKey, analysisKey } = page.dataset;
let isBusy = false;
let isActing = false;

const pollNow = keepPolling(poll, () => (isBusy ? BUSY_POLL_MS : IDLE_POLL_MS));
const reading = analysisKey ? new Reading(document.getElementById("reading"), pollNow) : null;
reading?.open().catch((error) => reading.freeze(error.message, reloadAction("Reload")));

// Back and Forward can bring a page out of the browser's memory, with a draft that is long out of date.
window.addEventListener("pageshow", (event) => event.persisted && location.reload());

page.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-request]");
  if (!button || event.detail > 1 || isActing) return;
  if (button.dataset.confirm && !window.confirm(button.dataset.confirm)) return;
  const dismiss = dismissAction("request");
  isActing = true;
  try {
    const answer = await sendJson("POST", `${url}/${button.dataset.request}`, { study: studyKey, name: reviewerName() });
    showAlert("request", answer.message, dismiss);
  } catch (error) {
    showAlert("request", `Not done. ${error.message}`, dismiss);
  }
  isActing = false;
  pollNow();
});

async function poll() {
  const saveCount = reading?.draft.saveCount;
  let state;
  try {
    state = await getJson(`${url}/state`);
  } catch (error) {
    showLostContact(error);
    return;
  }
  clearAlert("contact");
  if (state.study_key !== studyKey) {
    outdated("The patient or the study at this address has changed.", "Reload");
    return;
  }
  isBusy = state.is_busy;
  patch(document.getElementById("heading"), state.heading);
  patch(document.getElementById("records"), state.records);
  if (state.analysis_key === analysisKey) reading?.follow(state, saveCount);
  // A first result has come, or the one on screen may no longer be shown. Neither interrupts a reader.
  else if (!reading || !state.analysis_key) location.reload();
  else outdated("The study has a new analysis. The one on screen cannot be released.", "Open it");
}

function outdated(text, label) {
  if (reading) reading.freeze(text, reloadAction(label));
  else showAlert("frozen", text, reloadAction(label));
}
