// The object's geometry, from the bytes that display.py writes. Each face or point carries its row.

import { THREE } from "nicegui-scene";

const TYPES = { float32: Float32Array, uint8: Uint8Array, int8: Int8Array };
const WHOLE = [1, 0, 0, 0, 1, 0, 0, 0, 1];
const WRAPPING = { 33071: THREE.ClampToEdgeWrapping, 33648: THREE.MirroredRepeatWrapping };

export class Surface extends THREE.Group {
  // `material(batch, texture)` returns the material of one batch.
  static async parse(bytes, material) {
    const length = new DataView(bytes).getUint32(0, true);
    const { batches, images, ...frame } = JSON.parse(new TextDecoder().decode(new Uint8Array(bytes, 4, length)));
    const array = ({ type, start, count }) => new TYPES[type](bytes, 4 + length + start, count);
    const textures = await Promise.all(images.map((image) => texture(array(image.bytes), image.wrapping)));
    const surface = Object.assign(new Surface(), frame, { textures, shards: [], healed: [], divided: new Set() });
    surface.batches = batches.map((batch) => {
      const geometry = new THREE.BufferGeometry();
      for (const [name, stored] of Object.entries(batch.attributes)) {
        geometry.setAttribute(name, new THREE.BufferAttribute(array(stored), stored.width, stored.type !== "float32"));
      }
      return surface.hold(new (batch.points ? THREE.Points : THREE.Mesh)(geometry, material(batch, textures[batch.image])));
    });
    return surface;
  }

  hold(node) {
    node.frustumCulled = false;
    node.geometry.boundingSphere = new THREE.Sphere(); // or it is worked out for sorting
    this.add(node);
    return node;
  }

  // Put shards in place of the faces that a border runs through.
  setShards(faces, weights) {
    const divided = new Set(faces);
    const healed = [...this.divided].filter((face) => !divided.has(face));
    for (const node of [...this.shards, ...this.healed]) node.removeFromParent().geometry.dispose();
    this.divided = divided;
    this.shards = this.fragments(faces, (shard) => weights.subarray(9 * shard), (shard) => this.rows + shard);
    this.healed = this.fragments(healed, () => WHOLE, (index) => healed[index]);
  }

  // Triangles within some faces, given the corners' weights and the row of each.
  fragments(faces, weightsOf, rowOf) {
    const chosen = this.batches.map(() => []);
    faces.forEach((face, index) => chosen[this.places[2 * face]].push(index));
    return this.batches.flatMap((batch, number) => {
      if (!chosen[number].length) return [];
      const geometry = new THREE.BufferGeometry();
      for (const [name, { array, itemSize: width, normalized }] of Object.entries(batch.geometry.attributes)) {
        const blended = new array.constructor(3 * width * chosen[number].length);
        chosen[number].forEach((index, place) => {
          if (name === "row") return blended.fill(rowOf(index), 3 * place, 3 * place + 3);
          const [weights, source] = [weightsOf(index), this.places[2 * faces[index] + 1] * width];
          for (let value = 0; value < 3 * width; value++) {
            const [at, from] = [3 * Math.floor(value / width), source + (value % width)];
            blended[3 * width * place + value] =
              weights[at] * array[from] + weights[at + 1] * array[from + width] + weights[at + 2] * array[from + 2 * width];
          }
        });
        geometry.setAttribute(name, new THREE.BufferAttribute(blended, width, normalized));
      }
      return this.hold(new THREE.Mesh(geometry, batch.material));
    });
  }

  // Draw either everything, or only what `setShards` has changed, over the last drawing.
  prepare(mending) {
    for (const node of this.healed) node.visible = mending;
    for (const node of this.batches) {
      node.visible = !mending;
      Object.assign(node.material, { polygonOffset: mending, polygonOffsetFactor: -0.5, polygonOffsetUnits: -4, depthWrite: !mending });
    }
  }

  // The batch and the first corner of each face.
  get places() {
    if (!this.knownPlaces) {
      const places = (this.knownPlaces = new Uint32Array(2 * this.rows));
      this.batches.forEach((batch, number) => {
        const rows = batch.isMesh ? batch.geometry.attributes.row.array : [];
        for (let corner = 0; corner < rows.length; corner += 3) {
          places[2 * rows[corner]] = number;
          places[2 * rows[corner] + 1] = corner;
        }
      });
    }
    return this.knownPlaces;
  }

  dispose() {
    for (const node of this.children) for (const held of [node.geometry, node.material]) held.dispose();
    for (const each of this.textures) each?.dispose();
    this.removeFromParent();
  }
}

// An image that the browser cannot read is left out, as the readers leave out theirs.
async function texture(bytes, wrapping) {
  const options = { premultiplyAlpha: "none", colorSpaceConversion: "none" };
  const image = await createImageBitmap(new Blob([bytes]), options).catch(() => null);
  const [wrapS, wrapT] = wrapping.map((mode) => WRAPPING[mode] ?? THREE.RepeatWrapping);
  return image && Object.assign(new THREE.Texture(image), { wrapS, wrapT, flipY: false, needsUpdate: true });
}
