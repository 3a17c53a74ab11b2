// The viewer's buttons and keys. A button with `data-key` is also pressed by that key.

import { PLANES, clamp } from "./series.js";

const ZOOM_STEP = 1.25;
const BRUSH_STEP_MM = 0.5;

/** `editor` has `select(key)`, `undo()` and `redo()`. */
export function bindToolbar(viewer, editor) {
  const root = viewer.root;
  const slider = root.querySelector("#slice");
  const size = root.querySelector("#brush-size");
  const target = root.querySelector("#brush-target");
  const setBrush = (radiusMm) => viewer.set({ brushRadiusMm: clamp(radiusMm, size.min / 2, size.max / 2) });
  const commands = {
    outlines: () => viewer.set({ showsOutlines: !viewer.showsOutlines }),
    parts: () => viewer.set({ showsParts: !viewer.showsParts }),
    reset: () => viewer.resetView(),
    "zoom-in": () => viewer.zoom(ZOOM_STEP),
    "zoom-out": () => viewer.zoom(1 / ZOOM_STEP),
    undo: () => editor.undo(),
    redo: () => editor.redo(),
  };
  const keys = {
    arrowup: () => viewer.scroll(PLANES.axial, 1),
    arrowdown: () => viewer.scroll(PLANES.axial, -1),
    "=": commands["zoom-in"],
    "[": () => setBrush(viewer.brushRadiusMm - BRUSH_STEP_MM),
    "]": () => setBrush(viewer.brushRadiusMm + BRUSH_STEP_MM),
    f: () => viewer.toggleEnlarged(viewer.pointer?.panel ?? viewer.panels[0]),
    escape: () => viewer.set({ tool: "window" }),
  };

  slider.max = viewer.shape[0] - 1;
  slider.addEventListener("input", () => viewer.moveTo(viewer.cursor.with(0, slider.valueAsNumber)));
  size.addEventListener("input", () => setBrush(size.valueAsNumber / 2));
  target.addEventListener("change", () => {
    editor.select(target.value);
    target.blur();
  });
  root.querySelector(".toolbar").addEventListener("click", (event) => {
    const { tool, command } = event.target.closest("button")?.dataset ?? {};
    if (tool) viewer.set({ tool });
    if (command) commands[command]();
  });
  document.addEventListener("keydown", (event) => {
    if (event.target.matches("input[type=text], textarea, select")) return;
    const action = actionOf(event, root, keys, commands);
    if (!action) return;
    event.preventDefault();
    action();
  });
  viewer.addEventListener("change", () => {
    slider.value = viewer.slice;
    size.value = 2 * viewer.brushRadiusMm;
    size.nextElementSibling.textContent = `${2 * viewer.brushRadiusMm} mm`;
    showBrushTargets(viewer, target);
    showPressed(viewer);
  });
}

function actionOf(event, root, keys, commands) {
  const key = event.key.toLowerCase();
  // AltGr, with which many keyboards type brackets, also sets Ctrl on Windows.
  if ((event.ctrlKey || event.metaKey) && !event.altKey) {
    if (key === "z") return event.shiftKey ? commands.redo : commands.undo;
    return key === "y" ? commands.redo : null;
  }
  if (event.altKey && !"[]".includes(key)) return null;
  const button = [...root.querySelectorAll("[data-key]")].find((candidate) => candidate.dataset.key === key);
  return button ? () => button.click() : keys[key];
}

function showBrushTargets(viewer, select) {
  const editable = viewer.layers.filter((layer) => layer.editable && !layer.rejected);
  const options = editable.map((layer) => new Option(layer.label, layer.key));
  if (!editable.includes(viewer.selectedLayer)) options.unshift(new Option("Choose an outline", viewer.selectedKey));
  const describe = (list) => String([...list].map((option) => [option.value, option.text]));
  if (describe(select.options) !== describe(options)) select.replaceChildren(...options);
  select.value = viewer.selectedKey;
  for (const button of viewer.root.querySelectorAll('[data-tool="brush"], [data-tool="eraser"]')) {
    button.disabled = !editable.length;
  }
}

function showPressed(viewer) {
  const root = viewer.root;
  root.dataset.activeTool = viewer.tool;
  for (const button of root.querySelectorAll("[data-tool]")) button.ariaPressed = button.dataset.tool === viewer.tool;
  root.querySelector('[data-command="outlines"]').ariaPressed = viewer.showsOutlines;
  root.querySelector('[data-command="parts"]').ariaPressed = viewer.showsParts;
  root.querySelector('[data-command="parts"]').hidden = !viewer.layers.some((layer) => layer.kind === "part");
  root.querySelector('[data-tool="add"]').disabled = !viewer.description.can_add;
}
