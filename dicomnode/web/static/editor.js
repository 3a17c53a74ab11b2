// The reader's edits. Each changes the draft, and the viewer shows the result.

import { clearAlert, dismissAction, showAlert } from "./alerts.js";
import { getJson, sendJson } from "./requests.js";

const ADDED_PREFIX = "added_";

/** Sends "change" when the selection or `isBusy` has changed. */
export class Editor extends EventTarget {
  selectedKey = null;
  /** True while an edit waits for an answer of the node. */
  isBusy = false;
  /** True once the draft on screen is no longer the node's. */
  isFrozen = false;

  /** `viewer` is null for a result without images. */
  constructor(draft, viewer) {
    super();
    this.draft = draft;
    this.viewer = viewer;
    draft.addEventListener("change", () => this.#showLayers());
  }

  select(key) {
    this.selectedKey = key;
    this.viewer?.set({ selectedKey: key });
    this.dispatchEvent(new Event("change"));
  }

  /** Selects an item, and moves the viewer to it. */
  show(key) {
    this.select(key);
    const item = this.draft.saved.items.find((candidate) => candidate.key === key);
    if (item?.centre) this.viewer?.reveal(item.centre);
    else if (Number.isInteger(item?.slice_index)) this.viewer?.moveTo(this.viewer.cursor.with(0, item.slice_index));
  }

  /** `decision` is "accepted" or "rejected". */
  decide(key, decision) {
    this.#edit(({ review }) => {
      review.accepted = review.accepted.filter((other) => other !== key);
      review.rejected = review.rejected.filter((other) => other !== key);
      review[decision].push(key);
    });
  }

  /** An empty value leaves the score open. */
  score(owner, key, value) {
    this.#edit(({ review }) => {
      review.scores[owner] = { ...review.scores[owner], [key]: value };
      if (!value) delete review.scores[owner][key];
      if (!Object.keys(review.scores[owner]).length) delete review.scores[owner];
    });
  }

  type(field, text) {
    this.#edit(({ typed }) => {
      typed[field] = text;
      if (!text) delete typed[field];
    }, `typing ${field}`);
  }

  async addAt(voxel, image) {
    this.viewer.set({ tool: "window" });
    await this.#withAnswer(
      () => sendJson("POST", `${this.draft.url}/outline`, { voxel, image }),
      (outline) => {
        const key = nextAddedKey(this.draft.content.review);
        this.#edit(({ review }) => {
          review.outlines[key] = outline;
          review.accepted.push(key);
        });
        this.select(key);
        this.viewer.moveTo(voxel);
      },
    );
  }

  /** Deletes an added item, and every score that names it, since its key may be given out again. */
  remove(key) {
    this.#edit(({ review }) => {
      delete review.outlines[key];
      delete review.scores[key];
      review.accepted = review.accepted.filter((other) => other !== key);
      for (const scores of Object.values(review.scores)) {
        for (const name of Object.keys(scores).filter((score) => scores[score] === key)) delete scores[name];
      }
    });
  }

  redraw(key, runs) {
    this.#edit(({ review }) => (review.outlines[key] = { runs }));
  }

  /** Goes back to the model's outline. */
  restore(key) {
    this.#edit(({ review }) => delete review.outlines[key]);
  }

  /** Replaces the draft by one that the node makes: `start` or `with-outlines`. */
  async replaceBy(source) {
    await this.#withAnswer(
      () => getJson(`${this.draft.url}/draft/${source}`),
      (content) => this.#edit((old) => Object.assign(old, content)),
    );
  }

  /** Notes that the reader has seen outlines from another program, and does not want them. */
  dismissOutlines(mark) {
    this.#edit((content) => (content.outlines_seen = mark));
  }

  undo() {
    if (!this.isFrozen && !this.viewer?.stroke) this.draft.undo();
  }

  redo() {
    if (!this.isFrozen && !this.viewer?.stroke) this.draft.redo();
  }

  /** Just after an undo, the layer on screen may still be the one that was undone. */
  mayPaint() {
    const layer = this.viewer.selectedLayer;
    if (this.isFrozen || !layer?.editable || layer.rejected) return false;
    const isRedrawnIn = (content) => layer.key in content.review.outlines;
    return isRedrawnIn(this.draft.content) || !isRedrawnIn(this.draft.saved.content);
  }

  #edit(change, name = null) {
    if (!this.isFrozen) this.draft.edit(change, name);
  }

  async #withAnswer(ask, use) {
    if (this.isBusy || this.isFrozen) return;
    this.isBusy = true;
    this.dispatchEvent(new Event("change"));
    clearAlert("edit");
    try {
      use(await ask());
    } catch (error) {
      showAlert("edit", error.message, dismissAction("edit"));
    }
    this.isBusy = false;
    this.dispatchEvent(new Event("change"));
  }

  /** Until the node has answered, the reader's own outlines and rejections are shown. */
  #showLayers() {
    const { content, saved, isSaved } = this.draft;
    const asEdited = (layer) => ({
      ...layer,
      runs: content.review.outlines[layer.key]?.runs ?? layer.runs,
      rejected: layer.kind === "item" ? content.review.rejected.includes(layer.key) : layer.rejected,
    });
    this.viewer?.setLayers(isSaved ? saved.layers : saved.layers.map(asEdited));
    const keys = [...saved.items, ...saved.layers.filter((layer) => layer.editable)].map((entry) => entry.key);
    if (isSaved && keys.length && !keys.includes(this.selectedKey)) this.select(keys[0]);
  }
}

function nextAddedKey(review) {
  const added = Object.keys(review.outlines).filter((key) => key.startsWith(ADDED_PREFIX));
  const numbers = added.map((key) => Number(key.slice(ADDED_PREFIX.length)));
  return `${ADDED_PREFIX}${Math.max(0, ...numbers) + 1}`;
}
