// A camera that orbits one object, scaled to radius 1 with +Z up. It draws only when something changes.

import { GLTFLoader, OrbitControls, THREE } from "nicegui-scene";
import { Paint } from "paint";

const FIELD_OF_VIEW = 30;
const MAX_POINT_SIZE = 0.06;
const HALF_HEIGHT = Math.tan(THREE.MathUtils.degToRad(FIELD_OF_VIEW / 2));

export class Orbit {
  constructor(canvas) {
    this.renderer = new THREE.WebGLRenderer({ canvas, antialias: true, alpha: true });
    this.renderer.setPixelRatio(Math.min(devicePixelRatio, 2));
    this.picks = new THREE.WebGLRenderTarget();
    this.paint = new Paint();
    this.camera = new THREE.PerspectiveCamera(FIELD_OF_VIEW, 1, 0.05, 50);
    this.camera.up.set(0, 0, 1);
    const key = new THREE.DirectionalLight(0xffffff, 1.9);
    key.position.set(-0.5, 0.8, 1);
    this.camera.add(key, key.target);
    this.scene = new THREE.Scene().add(this.camera, new THREE.AmbientLight(0xffffff, 1.35));
    this.controls = new OrbitControls(this.camera, canvas);
    Object.assign(this.controls, { minDistance: 0.3, maxDistance: 20 });
    this.controls.addEventListener("change", () => this.redraw());
    new ResizeObserver(() => this.resize()).observe(canvas);
  }

  static async parse(glb) {
    return (await new GLTFLoader().parseAsync(glb, "")).scene;
  }

  show(surface, grid) {
    this.object?.removeFromParent().traverse((node) => {
      for (const held of [node.geometry, node.material, node.material?.map]) held?.dispose();
    });
    const { low, step, size, radius, spacing, rotation } = grid;
    const cellToFile = new THREE.Matrix4().makeScale(step, step, step).setPosition(...low);
    const centre = new THREE.Vector3(...size).subScalar(1).divideScalar(2).applyMatrix4(cellToFile);
    const fileToWorld = new THREE.Matrix4()
      .setFromMatrix3(new THREE.Matrix3(...rotation.flat()).multiplyScalar(1 / radius))
      .multiply(new THREE.Matrix4().makeTranslation(centre.negate()));
    this.paint.setGrid(grid, fileToWorld.clone().multiply(cellToFile).invert());
    const pointSize = Math.min((1.2 * spacing) / radius, MAX_POINT_SIZE) / HALF_HEIGHT;
    surface.traverse((node) => node.material && this.paint.dress(node, pointSize));
    surface.applyMatrix4(fileToWorld);
    this.scene.add((this.object = surface));
    this.controls.target.set(0, 0, -0.06); // what is near and low looks lower still
    this.camera.position.set(0.55, -0.77, 0.36).setLength(1.25 / HALF_HEIGHT);
    this.controls.update();
    this.redraw();
  }

  resize() {
    const { clientWidth: width, clientHeight: height } = this.renderer.domElement;
    this.renderer.setSize(width, height, false);
    this.picks.setSize(width, height);
    Object.assign(this.camera, { aspect: width / height, zoom: Math.min(1, (1.1 * width) / height) });
    this.camera.updateProjectionMatrix();
    this.redraw();
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.renderer.render(this.scene, this.camera);
    });
  }

  // The slot under a pixel, or null. That pixel alone is drawn again, with its slot for a colour.
  slotAt(x, y) {
    const spot = [Math.floor(x), this.picks.height - 1 - Math.floor(y), 1, 1];
    const pixel = new Uint8Array(4);
    this.picks.scissorTest = this.paint.uniforms.picking.value = true;
    this.picks.scissor.set(...spot);
    this.renderer.setRenderTarget(this.picks);
    this.renderer.render(this.scene, this.camera);
    this.renderer.readRenderTargetPixels(this.picks, ...spot, pixel);
    this.renderer.setRenderTarget(null);
    this.paint.uniforms.picking.value = false;
    return pixel[3] && pixel[0] < 255 ? pixel[0] : null;
  }
}
