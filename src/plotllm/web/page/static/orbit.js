// A camera that orbits one object, which has radius 1 and +Z up. It draws only when something changes.

import { OrbitControls, THREE } from "nicegui-scene";
import { DIVIDED, Paint, PALETTE } from "paint";
import { Surface } from "surface";

const FIELD_OF_VIEW = 30;
const HALF_HEIGHT = Math.tan(THREE.MathUtils.degToRad(FIELD_OF_VIEW / 2));
const MOST_PIXELS = 6e6;
const NEAREST_FRAME = 0.8;
const VIEW = new THREE.Vector3(0.55, -0.77, 0.36);
const UP = new THREE.Vector3(0, 0, 1);

export class Orbit {
  constructor(canvas) {
    this.renderer = new THREE.WebGLRenderer({ canvas, alpha: true, depth: false });
    // Twice the pixels smooth the edges, which a browser without a graphics card cannot afford.
    const quick = document.createElement("canvas").getContext("webgl2", { failIfMajorPerformanceCaveat: true });
    const card = quick?.getParameter(quick.getExtension("WEBGL_debug_renderer_info")?.UNMASKED_RENDERER_WEBGL ?? quick.RENDERER);
    this.sharpness = card && !/swiftshader|llvmpipe/i.test(card) ? 2 : Math.min(devicePixelRatio, 2);
    this.paint = new Paint(this.renderer);
    this.scene = new THREE.Scene();
    this.camera = new THREE.PerspectiveCamera(FIELD_OF_VIEW, 1, 0.02, 50);
    this.camera.up.copy(UP);
    this.controls = new OrbitControls(this.camera, canvas);
    Object.assign(this.controls, { minDistance: 0.1, maxDistance: 20, zoomToCursor: true });
    this.controls.addEventListener("change", () => this.redraw());
    canvas.addEventListener("webglcontextrestored", () => this.redraw());
    new ResizeObserver(() => this.resize()).observe(canvas);
  }

  parse(bytes) {
    return Surface.parse(bytes, (batch, image) => this.paint.material(batch, image));
  }

  show(surface) {
    this.surface?.dispose();
    this.scene.add((this.surface = surface));
    this.setOwners(new Int16Array(surface.rows).fill(-1), [], []);
    this.setStyles({}, 0, 0);
    this.resize();
  }

  // `rotation` takes the file's axes to +Z up.
  turn(rotation) {
    this.surface.setRotationFromMatrix(new THREE.Matrix4().setFromMatrix3(new THREE.Matrix3(...rotation.flat())));
    this.reframe();
  }

  // Step back just far enough for the object to clear the toolbars, but leave it room to turn.
  reframe() {
    const { camera, controls, surface } = this;
    controls.target.set(0, 0, 0);
    camera.position.copy(VIEW);
    controls.update();
    const toCamera = camera.quaternion.clone().invert().multiply(surface.quaternion);
    const [across, upwards] = [0.88 * camera.aspect, 0.75].map((share) => (share * HALF_HEIGHT) / camera.zoom);
    let distance = NEAREST_FRAME / HALF_HEIGHT;
    for (const point of surface.outline) {
      const { x, y, z } = new THREE.Vector3(...point).applyQuaternion(toCamera);
      distance = Math.max(distance, z + Math.abs(x) / across, z + Math.abs(y) / upwards);
    }
    camera.position.setLength(distance);
    controls.update();
    this.redraw();
  }

  // Orbit or pan by steps to the right and upwards, and zoom in by steps.
  nudge(right, up, closer, pan) {
    const { camera, controls } = this;
    const away = camera.position.clone().sub(controls.target);
    const [across, upwards] = [0, 1].map((axis) => new THREE.Vector3().setFromMatrixColumn(camera.matrix, axis));
    if (pan) {
      controls.target.addScaledVector(across, 0.01 * right * away.length());
      controls.target.addScaledVector(upwards, 0.01 * up * away.length());
    } else {
      const tilt = THREE.MathUtils.clamp(0.15 * up, away.angleTo(UP) - 3.1, away.angleTo(UP) - 0.04);
      away.applyAxisAngle(across, -tilt).applyAxisAngle(UP, 0.15 * right);
    }
    camera.position.copy(controls.target).addScaledVector(away, 0.85 ** closer);
    controls.update();
  }

  setOwners(owners, faces, weights) {
    const unmended = this.mending;
    this.mending = faces.length > 0 || this.surface.shards.length > 0;
    Object.assign(this, { owners, faces, weights }).paint.setOwners(owners);
    this.surface.setShards(faces, weights);
    this.redraw(Boolean(unmended));
  }

  // It follows every `setOwners`.
  setStyles(styles, fade, explosion) {
    const arrangement = this.arrangementOf(styles, explosion);
    this.paint.setStyles(styles, fade, explosion);
    this.redraw(arrangement !== this.arrangement);
    this.arrangement = arrangement;
  }

  // Names which surface is hidden or moved, and where to. While that stays the same, an edit is only tinted.
  arrangementOf(styles, explosion) {
    const { owners, faces, weights, surface: { rows } } = this;
    const [places, offsets] = [new Uint16Array(PALETTE), []]; // 0 for the parts that are in their place
    for (const [part, { hidden, offset }] of Object.entries(styles)) {
      if (hidden) places[part - DIVIDED] = 1;
      else if (explosion > 0 && offset) places[part - DIVIDED] = 1 + offsets.push(offset);
    }
    let hash = 0;
    const mix = (number) => (hash = Math.imul(hash ^ (hash >>> 15) ^ number, 0x9e3779b1) + 1);
    for (let row = 0; row < owners.length; row++) {
      const place = places[owners[row] - DIVIDED];
      if (!place) continue;
      mix(place);
      mix(row < rows ? row : faces[row - rows]);
      if (row >= rows) for (let at = 0; at < 9; at++) mix(1e6 * weights[9 * (row - rows) + at]);
    }
    return JSON.stringify([hash, explosion, offsets]);
  }

  resize() {
    const { clientWidth: width, clientHeight: height } = this.renderer.domElement;
    if (!width || !height) return;
    this.scale = Math.min(this.sharpness, Math.sqrt(MOST_PIXELS / width / height));
    const size = [width, height].map((length) => Math.round(length * this.scale));
    this.renderer.setSize(...size, false);
    this.paint.stored.setSize(...size);
    this.paint.uniforms.pointSize.value = (this.surface?.spacing ?? 0) * 0.6 * size[1];
    Object.assign(this.camera, { aspect: width / height, zoom: Math.min(1, (1.1 * width) / height) });
    this.camera.updateProjectionMatrix();
    this.redraw();
  }

  // Unless the object has `moved`, it is only tinted anew. The promise is kept once the frame is drawn.
  redraw(moved = true) {
    this.moved ||= moved;
    this.frame ??= new Promise(requestAnimationFrame).then(() => {
      this.frame = null;
      if (!this.surface) return;
      this.settle();
      this.paint.tint(this.camera);
    });
    return this.frame;
  }

  settle() {
    if (!this.moved && !this.mending) return;
    this.surface.prepare(!this.moved);
    this.paint.store(this.scene, this.camera, this.moved);
    this.moved = this.mending = false;
  }

  // What lies under a spot of the canvas, or null: its part, face and position, and the length of a pixel there.
  at(x, y) {
    this.settle();
    const { width, height } = this.paint.stored;
    const [column, line] = [Math.floor(x * this.scale), height - 1 - Math.floor(y * this.scale)];
    const hit = column >= 0 && column < width && line >= 0 && line < height && this.paint.at(column, line);
    if (!hit) return null;
    const { rows, centre, radius, sampled } = this.surface;
    const distance = this.surface.localToWorld(hit.position.clone()).distanceTo(this.camera.position);
    const shrunk = this.paint.uniforms.shrunk.value;
    return {
      part: this.owners[hit.row],
      face: sampled ? null : hit.row < rows ? hit.row : this.faces[hit.row - rows],
      position: hit.position.toArray().map((along, axis) => centre[axis] + radius * along),
      pixel: (2 * HALF_HEIGHT * distance * shrunk * radius * this.scale) / height / this.camera.zoom,
    };
  }
}
