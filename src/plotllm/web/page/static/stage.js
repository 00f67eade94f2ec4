// The browser's half of stage.py: pointer, keyboard and files.

import { Orbit } from "orbit";
import { droppedFiles, fetchBytes, unpack, upload } from "transfer";

const CLICK_SLACK = 5; // pixels; a longer move is a drag
const DAB_SPACING = 0.3; // of the brush's radius
const NUDGES = {
  ArrowLeft: [-1, 0, 0], ArrowRight: [1, 0, 0], ArrowUp: [0, 1, 0], ArrowDown: [0, -1, 0],
  "+": [0, 0, 1], "=": [0, 0, 1], "-": [0, 0, -1],
};
const SHORTCUTS = { c: "click", b: "brush", e: "erase", s: "similar", n: "new", escape: "deselect" };

export default {
  template: `
    <div :class="[tool, { dropping }]" :data-shown="shown" :data-revision="revision" @pointerdown.capture="press">
      <canvas ref="canvas" tabindex="0" role="application" :class="{ pointing: pointed }"
        aria-label="The 3D object. Arrows turn it, Shift and arrows move it, + and - zoom, and Enter uses the tool at the cross."
        @pointermove="move" @pointerup="release" @pointercancel="release" @pointerleave="pointed = null"
        @keydown="steer" />
      <svg>
        <polyline v-if="stroke" :points="stroke.trail.join(' ')" :stroke-width="2 * size" />
        <circle v-if="pointed && tool !== 'click'" :cx="pointed.x" :cy="pointed.y" :r="size" />
      </svg>
      <div v-if="pointed?.name && !stroke" class="pointed" :style="{ left: pointed.x + 'px', top: pointed.y + 'px' }">
        {{ pointed.name }}
      </div>
      <div v-if="sending || step" class="progress" role="status">
        {{ sending ? "Uploading " + sending.name + ": " + sending.percent + "%" : step }}
        <button @click="cancel">Cancel</button>
      </div>
      <input ref="files" type="file" multiple hidden @change="chosen" />
    </div>`,
  props: {
    object: Object, step: String, tool: String, size: Number, beside: String, unsaved: Boolean,
    maxBytes: Number, maxFiles: Number,
  },
  emits: ["pick", "stroke", "command", "uploading", "uploaded", "failed", "undrawn"],
  data: () => ({ pointed: null, stroke: null, dropping: false, sending: null, shown: null, revision: 0 }),
  watch: {
    "object.id"() {
      this.load();
    },
    "object.up"() {
      if (this.shown) this.turn();
    },
  },
  mounted() {
    addEventListener("dragover", (event) => {
      event.preventDefault();
      this.dropping = event.dataTransfer.types.includes("Files");
    });
    addEventListener("dragleave", () => (this.dropping = false));
    addEventListener("drop", (event) => {
      event.preventDefault();
      this.dropping = false;
      droppedFiles(event.dataTransfer).then(this.send, () => this.$emit("failed", "The dropped files cannot be read."));
    });
    addEventListener("keydown", this.shortcut);
    addEventListener("beforeunload", (event) => this.unsaved && event.preventDefault());
    if (this.object) this.load();
  },
  methods: {
    async load() {
      const id = this.object?.id;
      this.shown = this.pointed = this.stroke = null;
      if (!id) return;
      try {
        this.orbit ??= new Orbit(this.$refs.canvas);
      } catch {
        return this.$emit("failed", "This browser cannot draw in 3D. Turn on its graphics acceleration, or try another.");
      }
      try {
        const surface = await this.orbit.parse(await fetchBytes(`/api/objects/${id}/surface`));
        if (id !== this.object?.id) return surface.dispose(); // another object came meanwhile
        this.orbit.show(surface);
        this.turn();
        this.repaint(true);
      } catch (error) {
        console.warn(error);
        if (id === this.object?.id) this.$emit("undrawn", id);
      }
    },
    turn() {
      this.orbit.turn(this.object.rotation);
      this.shown = `${this.object.id} ${this.object.up}`;
    },
    // Lightings take effect in the order sent, and `cut` comes only when it has changed.
    light({ cut, ...rest }) {
      this.unpacking = Promise.all([cut && unpack(cut), this.unpacking]).then(([unpacked]) => {
        this.lighting = { ...rest, cut: unpacked ?? this.lighting.cut };
        this.repaint(Boolean(cut));
      });
    },
    async repaint(recut) {
      if (!this.shown || !this.shown.startsWith(this.lighting?.id)) return;
      const { cut, styles, fade, explosion } = this.lighting;
      if (recut) this.orbit.setOwners(cut.owners, cut.faces, cut.weights);
      this.orbit.setStyles(styles, fade, explosion);
      await this.orbit.redraw(false);
      if (this.stroke?.done) this.stroke = null;
      if (this.pointed) this.point(this.pointed.x, this.pointed.y);
      this.revision++;
    },
    reframe() {
      this.orbit?.reframe();
    },
    // Put text at the caret of a box, with spaces around it.
    type(id, text) {
      const found = document.getElementById(id);
      const box = found.querySelector("input") ?? found;
      const { selectionStart: start, selectionEnd: end, value } = box;
      const spaced = (/\S$/.test(value.slice(0, start)) ? " " : "") + text + (/^[\s.,?!]/.test(value.slice(end)) ? "" : " ");
      box.focus();
      box.setRangeText(spaced, start, end, "end");
      box.dispatchEvent(new Event("input"));
    },

    // A drag that starts on the object paints, with a brush. Any other drag moves the camera.
    press(event) {
      if (!this.shown || event.target !== this.$refs.canvas) return;
      const { offsetX: x, offsetY: y, button, pointerId } = event;
      this.pressed = button === 0 ? { x, y } : null;
      if (this.pressed && this.tool !== "click" && this.orbit.at(x, y)) {
        event.stopPropagation();
        event.target.setPointerCapture(pointerId);
        this.stroke = { trail: [], hits: [] };
        this.dab(x, y);
      }
    },
    move({ offsetX: x, offsetY: y, buttons }) {
      if (this.pressed && Math.hypot(x - this.pressed.x, y - this.pressed.y) >= CLICK_SLACK) this.pressed = null;
      if (this.stroke && !this.stroke.done) this.dab(x, y);
      if (this.shown && !buttons) this.point(x, y);
      else this.pointed = null;
    },
    release({ type }) {
      if (this.stroke && !this.stroke.done) this.finish();
      else if (this.pressed && type === "pointerup") this.pick(this.pressed.x, this.pressed.y);
      this.pressed = null;
    },
    point(x, y) {
      const hit = this.orbit.at(x, y);
      this.pointed = hit && { x, y, name: this.lighting?.styles[hit.part]?.name };
    },
    pick(x, y) {
      const hit = this.orbit.at(x, y);
      if (hit) this.$emit("pick", { position: hit.position, face: hit.face, part: hit.part });
    },
    dab(x, y) {
      const { trail, hits } = this.stroke;
      const [fromX, fromY] = trail.at(-1) ?? [x, y];
      const steps = trail.length ? Math.floor(Math.hypot(x - fromX, y - fromY) / (DAB_SPACING * this.size)) : 1;
      for (let step = 1; step <= steps; step++) {
        const hit = this.orbit.at(fromX + ((x - fromX) * step) / steps, fromY + ((y - fromY) * step) / steps);
        if (hit) hits.push(hit);
      }
      if (steps) trail.push([x, y], [x, y]); // twice, so that a single dab shows
    },
    finish() {
      const { hits } = Object.assign(this.stroke, { done: true });
      const radius = (this.size * hits.reduce((sum, hit) => sum + hit.pixel, 0)) / hits.length;
      this.$emit("stroke", { positions: hits.map((hit) => hit.position), radius, erase: this.tool === "erase" });
    },
    steer(event) {
      if (!this.shown || event.ctrlKey || event.metaKey || event.altKey) return;
      this.pointed = null;
      const [x, y] = [event.target.clientWidth / 2, event.target.clientHeight / 2];
      if (event.key in NUDGES) this.orbit.nudge(...NUDGES[event.key], event.shiftKey);
      else if (event.key !== "Enter" && event.key !== " ") return;
      else if (this.tool === "click") this.pick(x, y);
      else if (this.orbit.at(x, y)) {
        this.stroke = { trail: [], hits: [] };
        this.dab(x, y);
        this.finish();
      }
      event.preventDefault();
    },
    shortcut(event) {
      const [key, held] = [event.key?.toLowerCase(), event.ctrlKey || event.metaKey];
      // An empty text box has nothing of its own to undo.
      const typing = event.target.matches?.("input[type=text], textarea") && (!held || event.target.value);
      if (!this.shown || typing || event.altKey || document.querySelector(".q-menu, .q-dialog")) return;
      const history = { z: event.shiftKey ? "redo" : "undo", y: "redo" };
      const command = (held ? history : SHORTCUTS)[key];
      if (command) this.$emit("command", command);
      else if (key === "f" && !held) this.reframe();
      else return;
      event.preventDefault();
    },

    chooseFiles() {
      this.$refs.files.click();
    },
    chosen({ target }) {
      this.send([...target.files]);
      target.value = ""; // so that the same file can be chosen again
    },
    async send(files) {
      if (!files.length) return;
      this.stopUpload();
      this.$emit("uploading");
      const { signal } = (this.uploader = new AbortController());
      this.sending = { name: files.length > 1 ? `${files.length} files` : files[0].name, percent: 0 };
      try {
        const report = (share) => signal.aborted || (this.sending.percent = Math.floor(100 * share));
        this.$emit("uploaded", await upload(files, this, signal, report));
      } catch (error) {
        if (!signal.aborted) this.$emit("failed", error.message);
      }
      if (!signal.aborted) this.sending = null;
    },
    stopUpload() {
      this.uploader?.abort();
      this.sending = null;
    },
    cancel() {
      this.stopUpload();
      this.$emit("command", "cancel");
    },
  },
};
