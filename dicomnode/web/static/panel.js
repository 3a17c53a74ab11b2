// One canvas of the viewer: a plane of one series, with the outlines over it.

import { PLANES } from "./series.js";

const REJECTED_COLOUR = "rgb(170 176 186)";
const GUIDE_COLOUR = "rgb(124 196 240 / 0.8)";
const GUIDE_GAP_MM = 12;
const SCALE_BAR_MM = 10;

export class Panel {
  #picture = document.createElement("canvas");
  #values = null;
  #valuesKey = null;
  #pictureKey = null;

  constructor(viewer, series, plane, element) {
    this.viewer = viewer;
    this.series = series;
    this.plane = plane;
    this.element = element;
    this.canvas = element.querySelector("canvas");
    element.dataset.panel = this.isAxial ? series.description.key : plane.name;
    const label = series.description.label;
    this.#caption("name", this.isAxial ? label : plane.title);
    this.#caption("left", plane.left);
    this.#caption("right", plane.right);
  }

  get isAxial() {
    return this.plane === PLANES.axial;
  }

  get index() {
    return Math.round(this.viewer.cursor[this.plane.normal]);
  }

  /** CSS pixels for one voxel along the plane's x and y. */
  get scale() {
    const { spacingMm, fieldMm } = this.viewer;
    const pixelsPerMm = Math.min(this.canvas.clientWidth, this.canvas.clientHeight) / fieldMm;
    return [pixelsPerMm * spacingMm[this.plane.x], pixelsPerMm * spacingMm[this.plane.y] * this.plane.ySign];
  }

  /** From voxel indices in the plane to CSS pixels of the canvas. */
  get toScreen() {
    const [xScale, yScale] = this.scale;
    const left = this.canvas.clientWidth / 2 - this.viewer.centre[this.plane.x] * xScale;
    const top = this.canvas.clientHeight / 2 - this.viewer.centre[this.plane.y] * yScale;
    return new DOMMatrix([xScale, 0, 0, yScale, left, top]);
  }

  /** The point of the grid under a pointer event. */
  pointAt(event) {
    const box = this.canvas.getBoundingClientRect();
    const { x, y } = this.toScreen.inverse().transformPoint({ x: event.clientX - box.left, y: event.clientY - box.top });
    const point = [0, 0, 0];
    point[this.plane.normal] = this.index;
    point[this.plane.x] = x;
    point[this.plane.y] = y;
    return point;
  }

  draw() {
    const { clientWidth, clientHeight } = this.canvas;
    if (!clientWidth || !clientHeight) return;
    // Setting the size also clears the canvas.
    this.canvas.width = Math.round(clientWidth * devicePixelRatio);
    this.canvas.height = Math.round(clientHeight * devicePixelRatio);
    const context = this.canvas.getContext("2d");
    context.scale(this.canvas.width / clientWidth, this.canvas.height / clientHeight);
    if (this.series.stored) {
      this.#drawImage(context);
      for (const layer of this.viewer.shownLayers) this.#drawLayer(context, layer);
      this.#drawGuides(context);
      this.#drawPointer(context);
    }
    this.#writeCaptions();
  }

  #drawImage(context) {
    const { shape } = this.viewer;
    this.#updatePicture();
    const { a, b, c, d, e, f } = this.toScreen;
    context.save();
    context.transform(a, b, c, d, e, f);
    context.imageSmoothingQuality = "high";
    context.drawImage(this.#picture, -0.5, -0.5, shape[this.plane.x], shape[this.plane.y]);
    context.restore();
  }

  #updatePicture() {
    const { shape, spacingMm } = this.viewer;
    const { x, y } = this.plane;
    const width = shape[x];
    const height = this.isAxial ? shape[y] : Math.ceil((shape[y] * spacingMm[y]) / spacingMm[x]);
    if (this.#valuesKey !== this.index) {
      this.#values = this.series.resample(this.plane, this.index, shape, width, height);
      this.#valuesKey = this.index;
    }
    const [black, white] = this.series.window;
    const key = `${this.index} ${black} ${white}`;
    if (this.#pictureKey === key) return;
    const pixels = new ImageData(width, height);
    const gain = 255 / (white - black);
    for (let index = 0; index < this.#values.length; index++) {
      const grey = (this.#values[index] - black) * gain;
      pixels.data[4 * index] = grey;
      pixels.data[4 * index + 1] = grey;
      pixels.data[4 * index + 2] = grey;
      pixels.data[4 * index + 3] = 255;
    }
    this.#picture.width = width;
    this.#picture.height = height;
    this.#picture.getContext("2d").putImageData(pixels, 0, 0);
    this.#pictureKey = key;
  }

  #drawLayer(context, layer) {
    const { a: xScale, d: yScale, e: left, f: top } = this.toScreen;
    const loops = layer.mask
      .contours(this.plane, this.index)
      .map((loop) => loop.map(([x, y]) => [x * xScale + left, y * yScale + top]));
    if (!loops.length) return;
    const path = new Path2D();
    for (const loop of loops) {
      path.moveTo(...loop[0]);
      for (const point of loop) path.lineTo(...point);
      path.closePath();
    }
    const isSelected = layer.key === this.viewer.selectedKey;
    context.save();
    context.strokeStyle = layer.rejected ? REJECTED_COLOUR : `rgb(${layer.colour.join(" ")})`;
    context.fillStyle = context.strokeStyle;
    context.lineWidth = isSelected ? 2 : 1.25;
    context.setLineDash(layer.rejected ? [3, 4] : []);
    context.stroke(path);
    if (layer.kind === "item" && this === this.viewer.panels[0]) drawLabel(context, layer, loops.flat());
    if (isSelected && this.viewer.isPainting) {
      context.globalAlpha = 0.12;
      context.fill(path);
    }
    context.restore();
  }

  /** Short lines that show where the other planes cut this one, and a scale bar. */
  #drawGuides(context) {
    const { cursor, spacingMm, showsOutlines } = this.viewer;
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const { x, y } = this.toScreen.transformPoint({ x: cursor[this.plane.x], y: cursor[this.plane.y] });
    const pixelsPerMm = this.scale[0] / spacingMm[this.plane.x];
    const gap = GUIDE_GAP_MM * pixelsPerMm;
    const ticks = [[0, y, 7, y], [width - 7, y, width, y], [x, 0, x, 7], [x, height - 7, x, height]];
    const cross = [[0, y, x - gap, y], [x + gap, y, width, y], [x, 0, x, y - gap], [x, y + gap, x, height]];
    strokeLines(context, GUIDE_COLOUR, 2, ticks);
    if (!this.isAxial && showsOutlines) strokeLines(context, GUIDE_COLOUR, 0.5, cross);
    strokeLines(context, "#ccc", 1, [[width - 8 - SCALE_BAR_MM * pixelsPerMm, height - 6.5, width - 8, height - 6.5]]);
  }

  /** The brush, or a dot at the place that the pointer has in another panel. */
  #drawPointer(context) {
    const { pointer, isPainting, brushRadiusMm, spacingMm } = this.viewer;
    if (!pointer || !this.isAxial || !pointer.panel.isAxial) return;
    if (!isPainting && pointer.panel === this) return;
    const { x, y } = this.toScreen.transformPoint({ x: pointer.point[2], y: pointer.point[1] });
    context.beginPath();
    context.arc(x, y, isPainting ? (brushRadiusMm * this.scale[0]) / spacingMm[2] : 3, 0, 2 * Math.PI);
    context.strokeStyle = "#ffdd57";
    context.lineWidth = 1.25;
    context.stroke();
  }

  #writeCaptions() {
    const { description, window } = this.series;
    const point = this.viewer.pointerPoint;
    const value = point && this.isAxial ? this.series.valueAt(point) : NaN;
    const level = (window[0] + window[1]) / 2;
    this.#caption("image", this.isAxial ? this.#imageName() : "");
    this.#caption("value", Number.isNaN(value) ? "" : `${rounded(value)} ${description.unit}`);
    this.#caption("window", this.isAxial ? `W ${rounded(window[1] - window[0])} L ${rounded(level)}` : "");
    this.#caption("scale", `${SCALE_BAR_MM} mm`);
  }

  #imageName() {
    if (!this.series.stored) return "loading";
    if (!this.series.hasSlice(this.index)) return "no image at this level";
    const seriesNumber = this.series.description.series_number;
    const imageNumber = this.series.imageNumber(this.index);
    const parts = [];
    if (seriesNumber !== null) parts.push(`Series ${seriesNumber}`);
    if (imageNumber !== null) parts.push(`Image ${imageNumber}`);
    if (!this.series.isParallel) parts.push("reformatted");
    return parts.join(" · ");
  }

  #caption(name, text) {
    const element = this.element.querySelector(`[data-caption="${name}"]`);
    if (element.textContent !== text) element.textContent = text;
  }
}

function drawLabel(context, layer, points) {
  const xs = points.map(([x]) => x);
  const top = Math.min(...points.map(([, y]) => y));
  context.font = "600 12px system-ui, sans-serif";
  context.textAlign = "center";
  context.shadowColor = "#000";
  context.shadowBlur = 3;
  const text = layer.rejected ? `${layer.label} rejected` : layer.label;
  context.fillText(text, (Math.min(...xs) + Math.max(...xs)) / 2, top - 6);
  context.shadowBlur = 0;
}

function strokeLines(context, colour, width, lines) {
  context.beginPath();
  for (const [fromX, fromY, toX, toY] of lines) {
    context.moveTo(fromX, fromY);
    context.lineTo(toX, toY);
  }
  context.strokeStyle = colour;
  context.lineWidth = width;
  context.stroke();
}

function rounded(value) {
  return Math.abs(value) >= 10 ? Math.round(value) : Number(value.toPrecision(2));
}
