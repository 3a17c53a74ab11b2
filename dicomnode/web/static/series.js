// One image series, held whole in the browser, so that scrolling never waits for the node.
// Points are [slice, row, column] on the viewer's grid, which is the first series' own.

/** `x` and `y` are the grid's axes that run right and down, or up where `ySign` is -1. */
export const PLANES = {
  axial: { name: "axial", normal: 0, x: 2, y: 1, ySign: 1, left: "R", right: "L" },
  sagittal: { name: "sagittal", title: "Sagittal reformat", normal: 2, x: 1, y: 0, ySign: -1, left: "A", right: "P" },
  coronal: { name: "coronal", title: "Coronal reformat", normal: 1, x: 2, y: 0, ySign: -1, left: "R", right: "L" },
};

export class Series {
  stored = null;

  /** `description` is an entry of `images` in the node's answer. */
  constructor(description, gridShape) {
    this.description = description;
    this.shape = description.shape;
    this.window = [...description.window];
    // A series that is parallel to the grid is shown on its own slices, never as a blend of two.
    const [, perRow, perColumn] = description.from_grid[0];
    this.isParallel = Math.abs(perRow) * gridShape[1] + Math.abs(perColumn) * gridShape[2] < 0.5;
    this.middle = gridShape.map((size) => (size - 1) / 2);
  }

  load(bytes) {
    this.stored = new Uint16Array(bytes);
  }

  resetWindow() {
    this.window = [...this.description.window];
  }

  /** The point in this series' own indices. */
  ownPoint(point) {
    return this.description.from_grid.map((row) => row[0] * point[0] + row[1] * point[1] + row[2] * point[2] + row[3]);
  }

  /** Its own slice that lies at a slice of the grid. It may be outside the series. */
  ownSlice(slice) {
    return Math.round(this.ownPoint([slice, this.middle[1], this.middle[2]])[0]);
  }

  hasSlice(slice) {
    const ownSlice = this.ownSlice(slice);
    return ownSlice >= 0 && ownSlice < this.shape[0];
  }

  /** The number that the PACS shows for the image at a slice of the grid, or null. */
  imageNumber(slice) {
    return this.isParallel ? (this.description.image_numbers[this.ownSlice(slice)] ?? null) : null;
  }

  /** The value of the nearest voxel in true units, or NaN outside the series. */
  valueAt(point) {
    const [slice, row, column] = this.ownPoint(point).map(Math.round);
    return this.#interpolate(this.isParallel ? this.ownSlice(Math.round(point[0])) : slice, row, column);
  }

  /** A plane of the grid as `width` by `height` values in true units, row by row. */
  resample(plane, index, gridShape, width, height) {
    const values = new Float32Array(width * height);
    const xStep = gridShape[plane.x] / width;
    const yStep = gridShape[plane.y] / height;
    const first = [0, 0, 0];
    first[plane.normal] = index;
    first[plane.x] = xStep / 2 - 0.5;
    first[plane.y] = yStep / 2 - 0.5;
    const origin = this.ownPoint(first);
    const alongX = this.description.from_grid.map((row) => row[plane.x] * xStep);
    const alongY = this.description.from_grid.map((row) => row[plane.y] * yStep);
    if (this.isParallel && plane === PLANES.axial) {
      origin[0] = this.ownSlice(index);
      alongX[0] = 0;
      alongY[0] = 0;
    }
    for (let y = 0; y < height; y++) {
      for (let x = 0; x < width; x++) {
        values[y * width + x] = this.#interpolate(
          origin[0] + x * alongX[0] + y * alongY[0],
          origin[1] + x * alongX[1] + y * alongY[1],
          origin[2] + x * alongX[2] + y * alongY[2],
        );
      }
    }
    return values;
  }

  #interpolate(slice, row, column) {
    const [slices, rows, columns] = this.shape;
    if (!this.stored || !isWithin(slice, slices) || !isWithin(row, rows) || !isWithin(column, columns)) return NaN;
    const position = clamp(slice, 0, slices - 1);
    const below = Math.floor(position);
    let stored = this.#inSlice(below, row, column);
    if (position > below) stored += (position - below) * (this.#inSlice(below + 1, row, column) - stored);
    return stored * this.description.slope + this.description.intercept;
  }

  #inSlice(slice, row, column) {
    const [, rows, columns] = this.shape;
    const y = clamp(row, 0, rows - 1);
    const x = clamp(column, 0, columns - 1);
    const down = y - Math.floor(y);
    const across = x - Math.floor(x);
    const topLeft = (slice * rows + Math.floor(y)) * columns + Math.floor(x);
    const bottomLeft = down > 0 ? topLeft + columns : topLeft;
    const right = across > 0 ? 1 : 0;
    const top = this.stored[topLeft] * (1 - across) + this.stored[topLeft + right] * across;
    const bottom = this.stored[bottomLeft] * (1 - across) + this.stored[bottomLeft + right] * across;
    return top * (1 - down) + bottom * down;
  }
}

export function clamp(value, lowest, highest) {
  return Math.min(Math.max(value, lowest), highest);
}

function isWithin(index, size) {
  return index >= -0.5 && index <= size - 0.5;
}
