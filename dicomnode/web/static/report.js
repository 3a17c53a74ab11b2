// The report beside the images. The node renders it, and this file shows the reader's choices in it and takes clicks.

import { patch } from "./patch.js";

/** `release(kind)` is called with "release" or "values". */
export function bindReport(root, editor, release) {
  const draft = editor.draft;
  let rendered = null;
  let shownKey = null;
  let lastUsed = null;

  const render = () => {
    if (rendered !== draft.saved.html) keepingInPlace(lastUsed, () => patch(root, draft.saved.html));
    if (rendered === null) rememberName(root.querySelector("#reviewer"));
    rendered = draft.saved.html;
    showChoices(root, draft.content);
    showState(root, editor);
    const card = root.querySelector(".item.selected");
    if (card && shownKey !== editor.selectedKey) {
      // On a narrow screen the report lies below the images, which must stay in view.
      if (shownKey && isBesideImages(root)) card.scrollIntoView({ block: "nearest" });
      shownKey = editor.selectedKey;
    }
  };
  draft.addEventListener("change", render);
  editor.addEventListener("change", render);

  root.addEventListener("click", (event) => {
    // The second click of a double click would take a score back, or press what has moved under the pointer.
    if (event.detail > 1) return;
    const owner = event.target.closest("[data-owner]")?.dataset.owner;
    const button = event.target.closest("button");
    lastUsed = event.target;
    if (event.target.closest(".item") && owner !== editor.selectedKey) keepingInPlace(lastUsed, () => editor.show(owner));
    if (button) press(button, owner, editor, release);
  });
  root.addEventListener("input", ({ target }) => {
    if (target.dataset.field) editor.type(target.dataset.field, typedText(target));
    if (target.matches("select")) {
      editor.score(target.closest("[data-owner]").dataset.owner, target.dataset.score, target.value);
      // The arrow keys must scroll the images again, and not change this score.
      if (!target.matches(":focus-visible")) target.blur();
    }
  });
}

/** Text above a button may grow or shrink. The next click must not land on another button because of that. */
function keepingInPlace(element, change) {
  const scroller = element?.closest(".scrolling");
  const topBefore = element?.getBoundingClientRect().top;
  change();
  if (scroller && element.checkVisibility()) scroller.scrollTop += element.getBoundingClientRect().top - topBefore;
}

function isBesideImages(root) {
  return getComputedStyle(root.parentElement).display === "flex";
}

function rememberName(input) {
  if (!input) return;
  input.value = localStorage.getItem("reviewer") ?? "";
  input.addEventListener("input", () => localStorage.setItem("reviewer", input.value));
}

function press(button, owner, editor, release) {
  const { action, decision, score, value } = button.dataset;
  if (decision) editor.decide(owner, decision);
  if (score) editor.score(owner, score, button.ariaPressed === "true" ? "" : value);
  const actions = {
    show: () => editor.show(owner),
    remove: () => editor.remove(owner),
    restore: () => editor.restore(owner),
    redraw: () => {
      editor.select(owner);
      editor.viewer.set({ tool: "brush" });
    },
    "take-value": () => editor.type(button.dataset.for, value),
    "take-outlines": () => editor.replaceBy("with-outlines"),
    "dismiss-outlines": () => editor.dismissOutlines(value),
    "start-again": () => editor.replaceBy("start"),
    copy: () => copyText(button, editor.draft),
    release: () => release("release"),
    values: () => release("values"),
  };
  actions[action]?.();
}

function typedText(input) {
  if (input.type !== "checkbox") return input.value;
  return input.checked ? "yes" : "";
}

/** The choices come from the draft in the browser, so they show at once and never lag behind a click. */
function showChoices(root, { typed, review }) {
  const ownerOf = (element) => element.closest("[data-owner]").dataset.owner;
  for (const button of root.querySelectorAll("[data-decision]")) {
    button.ariaPressed = review[button.dataset.decision].includes(ownerOf(button));
  }
  for (const control of root.querySelectorAll("[data-score]")) {
    const chosen = review.scores[ownerOf(control)]?.[control.dataset.score] ?? "";
    if (control.matches("select")) control.value = chosen;
    else control.ariaPressed = control.dataset.value === chosen;
  }
  for (const input of root.querySelectorAll("[data-field]")) {
    const text = typed[input.dataset.field] ?? "";
    if (input.type === "checkbox") input.checked = text !== "";
    else if (input.value !== text) input.value = text;
  }
}

function showState(root, editor) {
  const { draft, selectedKey, isBusy, isFrozen } = editor;
  for (const card of root.querySelectorAll(".item")) card.classList.toggle("selected", card.dataset.owner === selectedKey);
  const isPending = isBusy || !draft.isSaved;
  root.inert = isFrozen;
  root.ariaBusy = isPending;
  root.dataset.saving = savingState(isPending, draft.fault);
  for (const [command, isPossible] of [["undo", draft.canUndo], ["redo", draft.canRedo]]) {
    document.querySelector(`[data-command="${command}"]`)?.toggleAttribute("disabled", !isPossible);
  }
}

function savingState(isPending, fault) {
  if (fault) return "failed";
  return isPending ? "saving" : "saved";
}

/** Waits for the node, so that the text is that of the report on screen. */
async function copyText(button, draft) {
  await draft.settled();
  if (!draft.isSaved) return;
  await navigator.clipboard.writeText(document.getElementById("report-text").textContent);
  button.textContent = "Copied";
}
