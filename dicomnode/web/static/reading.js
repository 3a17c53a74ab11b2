// Puts the viewer, the draft and the report together, and keeps them true to what the node holds.

import { clearAlert, dismissAction, reloadAction, showAlert } from "./alerts.js";
import { Draft } from "./draft.js";
import { Editor } from "./editor.js";
import { bindGestures } from "./gestures.js";
import { bindReport } from "./report.js";
import { getBytes, getJson, reviewerName, sendJson } from "./requests.js";
import { bindToolbar } from "./toolbar.js";
import { Viewer } from "./viewer.js";

export class Reading {
  #isReleasing = false;

  /** `onRelease` is called when the node has taken a release. */
  constructor(root, onRelease) {
    this.root = root;
    this.url = root.dataset.url;
    this.onRelease = onRelease;
    this.draft = new Draft(this.url);
  }

  async open() {
    const viewer = await this.#openViewer();
    this.editor = new Editor(this.draft, viewer);
    bindReport(this.root.querySelector("#report"), this.editor, (kind) => this.#release(kind));
    if (viewer) {
      bindToolbar(viewer, this.editor);
      for (const panel of viewer.panels) bindGestures(viewer, panel, this.editor);
    }
    this.draft.addEventListener("change", () => this.#onDraftChange());
    window.addEventListener("beforeunload", (event) => {
      if (this.draft.saved && !this.draft.isSaved && !this.editor.isFrozen) event.preventDefault();
    });
    const images = Promise.all((viewer?.series ?? []).map((series) => this.#loadSeries(viewer, series)));
    await Promise.all([images, this.draft.load()]);
    if (this.editor.selectedKey) this.editor.show(this.editor.selectedKey);
    this.root.dataset.ready = "";
  }

  async #openViewer() {
    const description = await getJson(`${this.url}/viewer`);
    if (!description) return null;
    const element = this.root.querySelector("#viewer");
    element.hidden = false;
    return new Viewer(element, description);
  }

  async #loadSeries(viewer, series) {
    series.load(await getBytes(`${this.url}/images/${viewer.series.indexOf(series)}`));
    viewer.redraw();
    // A browser's tools show this mark, and so does the benchmark of the page.
    if (series === viewer.series[0]) requestAnimationFrame(() => performance.mark("first image"));
  }

  /** Takes the answer to a poll. `saveCount` is the draft's count when the poll was sent. */
  follow(state, saveCount) {
    const isCurrent = "ready" in this.root.dataset && this.draft.isSaved && this.draft.saveCount === saveCount;
    if (!isCurrent || this.editor.isFrozen) return;
    if (state.version !== this.draft.saved.version) this.#offerCurrentDraft(state.change);
    else if (state.stamp !== this.draft.saved.stamp) this.draft.refresh();
  }

  /** Stops all edits, and the release. The images can still be looked at. */
  freeze(text, action) {
    showAlert("frozen", text, action);
    this.#setFrozen(true);
  }

  #setFrozen(isFrozen) {
    if (!this.editor) return;
    this.editor.isFrozen = isFrozen;
    if (this.draft.saved) this.editor.dispatchEvent(new Event("change"));
  }

  /** Another's changes never slip onto the screen, where they could be released unseen. */
  #offerCurrentDraft(text) {
    const run = async () => {
      await this.draft.load();
      clearAlert("frozen");
      this.#setFrozen(false);
    };
    this.freeze(text, { label: "Show the current draft", run });
  }

  #onDraftChange() {
    const { fault, saved, isSaved } = this.draft;
    const tryAgain = { label: "Try again", run: () => this.draft.refresh() };
    if (fault) this.#showRefusal("save", "Not saved.", fault, tryAgain);
    else clearAlert("save");
    if (!isSaved) clearAlert("release");
    const diagram = this.root.querySelector("#diagram");
    const source = `${this.url}/diagram.png?version=${saved.version}`;
    if (diagram.getAttribute("src") !== source) {
      diagram.onload = diagram.onerror = ({ type }) => (diagram.parentElement.hidden = type === "error");
      diagram.src = source;
    }
  }

  #showRefusal(topic, lead, error, action) {
    const text = `${lead} ${error.message}`;
    if (error.kind === "draft_changed") this.#offerCurrentDraft(text);
    else if (error.kind === "analysis_replaced") this.freeze(text, reloadAction("Reload"));
    else if (error.status === 401 || error.status === 403) this.freeze(text, reloadAction("Sign in"));
    else showAlert(topic, text, action);
  }

  async #release(kind) {
    if (this.#isReleasing || this.editor.isBusy) return;
    this.#isReleasing = true;
    await this.draft.settled();
    try {
      if (!this.draft.isSaved) return;
      await sendJson("POST", `${this.url}/${kind}`, { version: this.draft.saved.version, name: reviewerName() });
      clearAlert("release");
      await this.draft.refresh();
      this.onRelease();
    } catch (error) {
      const lead = error.mayPass ? "The release may not have arrived." : "Not released.";
      this.#showRefusal("release", lead, error, dismissAction("release"));
      if (error.kind === "name_needed") document.getElementById("reviewer").focus();
    } finally {
      this.#isReleasing = false;
    }
  }
}
