// Keeps the list of studies up to date.

import { clearAlert, showLostContact } from "./alerts.js";
import { patch } from "./patch.js";
import { getJson, keepPolling } from "./requests.js";

const POLL_MS = 3000;
const list = document.getElementById("worklist");

keepPolling(async () => {
  try {
    const { html } = await getJson(list.dataset.source);
    patch(list, html);
    clearAlert("contact");
  } catch (error) {
    showLostContact(error);
  }
}, () => POLL_MS);
