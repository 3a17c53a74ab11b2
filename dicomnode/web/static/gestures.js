// What the mouse, a trackpad or a finger does on a panel.

import { Mask } from "./mask.js";
import { clamp } from "./series.js";

// A wheel sends one large step for each notch. A trackpad sends many small ones, which add up.
const SCROLL_PIXELS_A_SLICE = 40;
const SCROLL_GESTURE_MS = 200;
const CLICK_SLOP_PIXELS = 3;
const MIDDLE_BUTTON = 1;
const RIGHT_BUTTON = 2;

/** `editor` has `select(key)`, `addAt(voxel, imageKey)`, `mayPaint()` and `redraw(key, runs)`. */
export function bindGestures(viewer, panel, editor) {
  const canvas = panel.canvas;
  let drag = null;
  let last = null;
  let toolsOfLastClicks = [];

  canvas.addEventListener("wheel", wheelHandler(viewer, panel), { passive: false });
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  canvas.addEventListener("dblclick", () => {
    if (toolsOfLastClicks.every((tool) => tool === "window" || tool === "pan")) viewer.toggleEnlarged(panel);
  });
  canvas.addEventListener("pointerdown", (event) => {
    if (drag) return;
    // The keys go to the viewer from now on, and no longer to a field of the report.
    document.activeElement?.blur();
    event.preventDefault();
    canvas.setPointerCapture(event.pointerId);
    last = event;
    toolsOfLastClicks = [...toolsOfLastClicks.slice(-1), viewer.tool];
    drag = startDrag(viewer, panel, editor, event);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (drag && event.pointerId !== last.pointerId) return;
    drag?.move(event.clientX - last.clientX, event.clientY - last.clientY, event);
    last = event;
    viewer.set({ pointer: { panel, point: panel.pointAt(event) } });
  });
  for (const name of ["pointerup", "pointercancel"]) {
    canvas.addEventListener(name, (event) => {
      if (!drag || event.pointerId !== last.pointerId) return;
      drag.end?.(event);
      drag = null;
    });
  }
  canvas.addEventListener("pointerleave", () => viewer.set({ pointer: null }));
}

function wheelHandler(viewer, panel) {
  let gathered = 0;
  let lastTime = -Infinity;
  return (event) => {
    event.preventDefault();
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? event.deltaY : event.deltaY * SCROLL_PIXELS_A_SLICE;
    // Browsers report a pinch as a wheel with Ctrl held.
    if (event.ctrlKey || event.metaKey) {
      viewer.zoom(Math.exp(-clamp(pixels, -20, 20) / 100), panel, panel.pointAt(event));
      return;
    }
    if (Math.abs(event.deltaY) <= Math.abs(event.deltaX)) return;
    // The first event of a gesture always steps, since a slow wheel on macOS sends only a few pixels for a notch.
    const startsGesture = event.timeStamp - lastTime > SCROLL_GESTURE_MS;
    lastTime = event.timeStamp;
    gathered = Math.sign(gathered) === Math.sign(pixels) ? gathered + pixels : pixels;
    if (startsGesture || Math.abs(gathered) >= SCROLL_PIXELS_A_SLICE) {
      viewer.scroll(panel.plane, -Math.sign(pixels));
      gathered = 0;
    }
  };
}

/** Returns { move(rightPixels, downPixels, event), end(event) }. */
function startDrag(viewer, panel, editor, down) {
  const pan = (right, downwards) => viewer.pan(panel, right, downwards);
  const adjustWindow = (right, downwards) => viewer.adjustWindow(panel.series, right, downwards);
  const place = (point) => {
    viewer.moveTo(point);
    const hit = viewer.shownLayers.findLast((layer) => layer.kind === "item" && layer.mask.has(viewer.cursor));
    if (hit && !viewer.isPainting) editor.select(hit.key);
  };
  const add = (point) => {
    if (viewer.contains(point)) editor.addAt(point.map(Math.round), panel.series.description.key);
  };

  if (down.button === RIGHT_BUTTON) {
    const fixed = panel.pointAt(down);
    return { move: (right, downwards) => viewer.zoom(Math.exp(-downwards / 150), panel, fixed) };
  }
  if (down.button === MIDDLE_BUTTON || down.shiftKey) return { move: pan };
  if (viewer.isPainting && panel.isAxial && editor.mayPaint()) return paint(viewer, panel, editor, down);
  if (viewer.tool === "add") return clickOrDrag(panel, down, add, adjustWindow);
  return clickOrDrag(panel, down, place, viewer.tool === "window" ? adjustWindow : pan);
}

function clickOrDrag(panel, down, click, move) {
  let isDrag = false;
  return {
    move(right, downwards, event) {
      isDrag ||= Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > CLICK_SLOP_PIXELS;
      if (isDrag) move(right, downwards);
    },
    end(event) {
      if (!isDrag && event.type === "pointerup") click(panel.pointAt(down));
    },
  };
}

function paint(viewer, panel, editor, down) {
  const { key, runs } = viewer.selectedLayer;
  const mask = new Mask(viewer.shape, runs);
  const erases = (viewer.tool === "eraser") !== down.altKey;
  let previous = panel.pointAt(down);
  const extend = (event) => {
    const point = panel.pointAt(event);
    mask.paint(previous, point, viewer.brushRadiusMm, viewer.spacingMm, erases ? 0 : 1);
    previous = point;
    viewer.set({ stroke: { key, mask } });
  };
  extend(down);
  return {
    move: (right, downwards, event) => extend(event),
    end() {
      viewer.set({ stroke: null });
      const painted = mask.runs();
      if (String(painted) !== String(runs)) editor.redraw(key, painted);
    },
  };
}
