// The report that the reader is writing. The node holds the one true draft, and every change is saved to it at once.

import { getJson, pause, reviewerName, sendJson } from "./requests.js";

const RETRY_MS = 1000;
const UNDO_STEPS = 200;

/**
 * Sends "change" when its content, or the node's view of it, has changed.
 * `content` is { typed: { field: text }, review: { accepted, rejected, outlines, scores } }.
 */
export class Draft extends EventTarget {
  content = null;
  /** The node's last answer: { version, content, layers, items, html... }. */
  saved = null;
  /** The RequestError of the last save, until one succeeds. */
  fault = null;
  /** Counts the saves that have begun, so that an answer to a poll can be told to be older than one. */
  saveCount = 0;
  #past = [];
  #future = [];
  #lastEditName = null;
  #saving = null;

  constructor(url) {
    super();
    this.url = url;
  }

  get isSaved() {
    return this.content === this.saved.content;
  }

  get canUndo() {
    return this.#past.length > 0;
  }

  get canRedo() {
    return this.#future.length > 0;
  }

  /** Takes the node's draft, and forgets what was done here. */
  async load() {
    this.saveCount++;
    this.saved = await getJson(`${this.url}/draft`);
    this.#past = [];
    this.#future = [];
    this.fault = null;
    this.#become(this.saved.content);
  }

  /** `change` alters a copy of the content. Edits in a row with the same `name` are one step to undo. */
  edit(change, name = null) {
    const content = structuredClone(this.content);
    change(content);
    if (!name || name !== this.#lastEditName) this.#past = [...this.#past.slice(-UNDO_STEPS), this.content];
    this.#future = [];
    this.#become(content);
    this.#lastEditName = name;
  }

  undo() {
    if (!this.canUndo) return;
    this.#future.push(this.content);
    this.#become(this.#past.pop());
  }

  redo() {
    if (!this.canRedo) return;
    this.#past.push(this.content);
    this.#become(this.#future.pop());
  }

  /** Has the node render the draft again, as after a release. Resolves when all is saved, or cannot be. */
  refresh() {
    this.#become(structuredClone(this.content));
    return this.settled();
  }

  /** Resolves when all is saved, or cannot be. */
  async settled() {
    await this.#saving;
  }

  #become(content) {
    this.content = content;
    this.#lastEditName = null;
    if (this.isSaved && !this.#saving) this.fault = null;
    if (!this.isSaved) this.#saving ??= this.#saveAll().finally(() => (this.#saving = null));
    this.#announce();
  }

  async #saveAll() {
    while (!this.isSaved) {
      const fault = await this.#save(this.content);
      if (fault && !fault.mayPass) return;
    }
  }

  /** Sends the same content until the node answers. It may have saved an attempt whose answer was lost. */
  async #save(content) {
    for (;;) {
      this.saveCount++;
      try {
        const body = { version: this.saved.version, content, name: reviewerName() };
        this.saved = { ...(await sendJson("PUT", `${this.url}/draft`, body)), content };
        this.fault = null;
      } catch (error) {
        this.fault = error;
      }
      this.#announce();
      if (!this.fault?.mayPass) return this.fault;
      await pause(RETRY_MS);
    }
  }

  #announce() {
    this.dispatchEvent(new Event("change"));
  }
}
