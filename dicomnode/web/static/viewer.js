// The linked panels and what they share: the cursor, the zoom, the outlines and the tool in hand.

import { Mask } from "./mask.js";
import { Panel } from "./panel.js";
import { PLANES, Series, clamp } from "./series.js";

const NARROWEST_FIELD_MM = 15;
const WIDEST_FIELD_MM = 400;

/** Sends "change" whenever it is about to be drawn again. */
export class Viewer extends EventTarget {
  /** "window", "pan", "add", "brush" or "eraser". */
  tool = "window";
  brushRadiusMm = 2;
  showsOutlines = true;
  showsParts = false;
  layers = [];
  selectedKey = null;
  /** { panel, point } while the pointer is over a panel. */
  pointer = null;
  /** { key, mask } while the brush is down. */
  stroke = null;
  #drawIsDue = false;

  /** `description` is the node's answer to `viewer`. */
  constructor(root, description) {
    super();
    this.root = root;
    this.description = description;
    this.shape = description.images[0].shape;
    this.spacingMm = description.spacing_mm;
    this.series = description.images.map((image) => new Series(image, this.shape));
    const axial = this.series.map((series) => this.#addPanel(".axial", series, PLANES.axial));
    const reformats = [PLANES.coronal, PLANES.sagittal].map((plane) => this.#addPanel(".reformats", this.series[0], plane));
    this.panels = [...axial, ...reformats];
    this.cursor = [...description.first_voxel];
    this.resetView();
    const observer = new ResizeObserver(() => this.redraw());
    for (const panel of this.panels) observer.observe(panel.canvas);
  }

  #addPanel(row, series, plane) {
    const element = this.root.querySelector("template").content.firstElementChild.cloneNode(true);
    if (plane === PLANES.axial) this.root.querySelector(row).append(element);
    else this.root.querySelector(row).prepend(element);
    return new Panel(this, series, plane, element);
  }

  get slice() {
    return this.cursor[0];
  }

  get isPainting() {
    return this.tool === "brush" || this.tool === "eraser";
  }

  /** The point under the pointer. In an axial panel it follows the slice as the reader scrolls. */
  get pointerPoint() {
    if (!this.pointer?.panel.isAxial) return null;
    return [this.slice, this.pointer.point[1], this.pointer.point[2]];
  }

  get shownLayers() {
    const isShown = (layer) => {
      if (this.isPainting && layer.key === this.selectedKey) return true;
      return layer.kind === "part" ? this.showsParts : this.showsOutlines;
    };
    const withStroke = (layer) => (layer.key === this.stroke?.key ? { ...layer, mask: this.stroke.mask } : layer);
    return this.layers.filter(isShown).map(withStroke);
  }

  get selectedLayer() {
    return this.layers.find((layer) => layer.key === this.selectedKey) ?? null;
  }

  /** Takes layers with their `runs`. One whose runs have not changed keeps its mask and the contours traced on it. */
  setLayers(layers) {
    const known = new Map(this.layers.map((layer) => [layer.key, layer]));
    this.layers = layers.map((layer) => {
      const earlier = known.get(layer.key);
      const mask = earlier && areEqual(earlier.runs, layer.runs) ? earlier.mask : new Mask(this.shape, layer.runs);
      return { ...layer, mask };
    });
    this.redraw();
  }

  /** Sets any of the public fields, and draws the result. */
  set(changes) {
    Object.assign(this, changes);
    this.redraw();
  }

  resetView() {
    for (const series of this.series) series.resetWindow();
    this.set({ centre: [...this.description.centre], fieldMm: this.description.field_mm });
  }

  contains(point) {
    return point.every((index, axis) => Math.round(index) >= 0 && Math.round(index) < this.shape[axis]);
  }

  /** Moves the cursor. A stroke stays in its slice. */
  moveTo(point) {
    if (this.stroke) return;
    this.set({ cursor: point.map((index, axis) => clamp(Math.round(index), 0, this.shape[axis] - 1)) });
  }

  /** Moves the cursor, and pans if the point would be out of view. */
  reveal(point) {
    this.moveTo(point);
    const isInView = point.every((index, axis) => {
      return Math.abs(index - this.centre[axis]) * this.spacingMm[axis] < 0.42 * this.fieldMm;
    });
    if (!isInView) this.set({ centre: [...point] });
  }

  /** Steps through a plane's stack. A step is a slice, or about a millimetre in a reformat. */
  scroll(plane, steps) {
    const voxelsPerStep = plane === PLANES.axial ? 1 : Math.max(1, Math.round(1 / this.spacingMm[plane.normal]));
    this.moveTo(this.cursor.with(plane.normal, this.cursor[plane.normal] + steps * voxelsPerStep));
  }

  /** Zooms in by `factor`. The point `fixed` of a panel stays where it is. */
  zoom(factor, panel = null, fixed = null) {
    const fieldMm = clamp(this.fieldMm / factor, NARROWEST_FIELD_MM, WIDEST_FIELD_MM);
    for (const axis of panel ? [panel.plane.x, panel.plane.y] : []) {
      this.centre[axis] = fixed[axis] + ((this.centre[axis] - fixed[axis]) * fieldMm) / this.fieldMm;
    }
    this.set({ fieldMm });
  }

  pan(panel, rightPixels, downPixels) {
    const [xScale, yScale] = panel.scale;
    const { x, y } = panel.plane;
    this.centre[x] = clamp(this.centre[x] - rightPixels / xScale, 0, this.shape[x] - 1);
    this.centre[y] = clamp(this.centre[y] - downPixels / yScale, 0, this.shape[y] - 1);
    this.redraw();
  }

  /** Dragging right widens the window, and dragging down raises its level. */
  adjustWindow(series, rightPixels, downPixels) {
    const [black, white] = series.window;
    const firstWidth = series.description.window[1] - series.description.window[0];
    const width = Math.max(white - black + (rightPixels * firstWidth) / 300, firstWidth / 100);
    const level = (black + white) / 2 + (downPixels * firstWidth) / 300;
    series.window = [level - width / 2, level + width / 2];
    this.redraw();
  }

  /** Gives one panel the whole viewer, or brings the others back. */
  toggleEnlarged(panel) {
    const enlarged = this.root.querySelector(".enlarged");
    enlarged?.classList.remove("enlarged");
    if (!enlarged) panel.element.classList.add("enlarged");
    this.redraw();
  }

  redraw() {
    if (this.#drawIsDue) return;
    this.#drawIsDue = true;
    requestAnimationFrame(() => {
      this.#drawIsDue = false;
      this.dispatchEvent(new Event("change"));
      for (const panel of this.panels) panel.draw();
    });
  }
}

function areEqual(first, second) {
  return first.length === second.length && first.every((value, index) => value === second[index]);
}
