// An outline as voxels of the viewer's grid. Axes are [slice, row, column], as in the node.

export class Mask {
  #contours = new Map();

  /** `runs` are start, length, start, length... on the flat index. */
  constructor(shape, runs) {
    this.shape = shape;
    this.strides = [shape[1] * shape[2], shape[2], 1];
    this.voxels = new Uint8Array(shape[0] * this.strides[0]);
    for (let index = 0; index < runs.length; index += 2) {
      this.voxels.fill(1, runs[index], runs[index] + runs[index + 1]);
    }
  }

  runs() {
    const runs = [];
    let start = this.voxels.indexOf(1);
    while (start >= 0) {
      const gap = this.voxels.indexOf(0, start);
      const end = gap < 0 ? this.voxels.length : gap;
      runs.push(start, end - start);
      start = this.voxels.indexOf(1, end);
    }
    return runs;
  }

  has(voxel) {
    return this.voxels[voxel[0] * this.strides[0] + voxel[1] * this.strides[1] + voxel[2]] === 1;
  }

  /** Sets the voxels of one slice that lie within `radiusMm` of the line between two points. */
  paint(from, to, radiusMm, spacingMm, value) {
    const lengthMm = Math.hypot((to[1] - from[1]) * spacingMm[1], (to[2] - from[2]) * spacingMm[2]);
    const steps = Math.max(1, Math.ceil(lengthMm / Math.min(spacingMm[1], spacingMm[2])));
    for (let step = 0; step <= steps; step++) {
      const centre = to.map((end, axis) => from[axis] + ((end - from[axis]) * step) / steps);
      this.#paintDisc(to[0], centre, radiusMm, spacingMm, value);
    }
    this.#contours.clear();
  }

  #paintDisc(slice, centre, radiusMm, spacingMm, value) {
    const first = (axis) => Math.max(0, Math.ceil(centre[axis] - radiusMm / spacingMm[axis]));
    const last = (axis) => Math.min(this.shape[axis] - 1, Math.floor(centre[axis] + radiusMm / spacingMm[axis]));
    for (let row = first(1); row <= last(1); row++) {
      for (let column = first(2); column <= last(2); column++) {
        if (Math.hypot((row - centre[1]) * spacingMm[1], (column - centre[2]) * spacingMm[2]) <= radiusMm) {
          this.voxels[slice * this.strides[0] + row * this.strides[1] + column] = value;
        }
      }
    }
  }

  /** The closed outlines in one plane, each a list of [x, y] in voxel indices. */
  contours(plane, index) {
    const key = `${plane.name} ${index}`;
    if (!this.#contours.has(key)) this.#contours.set(key, joinEdges(this.#edges(plane, index)));
    return this.#contours.get(key);
  }

  /** The sides of voxels that face outwards, all running clockwise. Corner [x, y] is the top left of voxel [x, y]. */
  #edges(plane, index) {
    const width = this.shape[plane.x];
    const height = this.shape[plane.y];
    const xStride = this.strides[plane.x];
    const yStride = this.strides[plane.y];
    const offset = index * this.strides[plane.normal];
    const edges = [];
    for (let y = 0; y < height; y++) {
      for (let x = 0; x < width; x++) {
        const at = offset + y * yStride + x * xStride;
        if (!this.voxels[at]) continue;
        if (y === 0 || !this.voxels[at - yStride]) edges.push({ from: [x, y], to: [x + 1, y] });
        if (x === width - 1 || !this.voxels[at + xStride]) edges.push({ from: [x + 1, y], to: [x + 1, y + 1] });
        if (y === height - 1 || !this.voxels[at + yStride]) edges.push({ from: [x + 1, y + 1], to: [x, y + 1] });
        if (x === 0 || !this.voxels[at - xStride]) edges.push({ from: [x, y + 1], to: [x, y] });
      }
    }
    return edges;
  }
}

/** Joins edges into loops through their middles, which takes the steps out of a diagonal. */
function joinEdges(edges) {
  const leaving = Map.groupBy(edges, (edge) => String(edge.from));
  const loops = [];
  for (const unused of leaving.values()) {
    while (unused.length) {
      const loop = [];
      for (let edge = unused.pop(); edge; edge = leaving.get(String(edge.to)).pop()) {
        loop.push([(edge.from[0] + edge.to[0] - 1) / 2, (edge.from[1] + edge.to[1] - 1) / 2]);
      }
      loops.push(loop);
    }
  }
  return loops;
}
