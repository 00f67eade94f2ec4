// The browser's half of stage.py.

import { Orbit } from "orbit";
import { download, droppedFiles, request, upload } from "transfer";

const CLICK_SLACK = 5; // pixels; a longer move is a drag
const KEPT_MARKS = 16; // grids of masks, so that hovering over a chip again is instant

export default {
  template: `
    <div :class="{ dropping }" :data-shown="shown" :aria-busy="marked !== marking">
      <canvas ref="canvas" role="img" aria-label="The 3D object" :class="{ pointing: pointed }"
        @pointerdown="press" @click="click" @pointermove="point" @pointerleave="pointed = null" />
      <div v-if="pointed" class="pointed" :style="pointed.place">{{ "<part_" + pointed.slot + ">" }}</div>
      <div v-if="steps.length" class="progress" role="status">{{ steps.at(-1) }}</div>
      <input ref="files" type="file" multiple hidden @change="chosen" />
    </div>`,
  props: { object: Object, lit: Object, regions: Boolean, palette: Array, maxBytes: Number, maxFiles: Number },
  emits: ["pick", "uploaded", "failed"],
  data: () => ({ previewed: null, pointed: null, dropping: false, steps: [], shown: null, marked: null }),
  computed: {
    address() {
      return this.object && `${this.object.id} ${this.object.up}`;
    },
    light() {
      return this.previewed ?? this.lit ?? { slots: {}, parts: [] };
    },
    // What the server needs to draw the lit parts' masks; null if only whole regions are lit.
    marking() {
      const parts = this.light.parts.map(([part]) => part);
      return parts.length && this.shown ? JSON.stringify({ parts }) : null;
    },
    tints() {
      const marks = this.marked === this.marking ? this.light.parts.map(([, colour], i) => [254 - i, colour]) : [];
      const lit = [...Object.entries(this.light.slots), ...marks];
      const regions = this.regions ? this.palette.map((colour) => [colour, lit.length ? 0.15 : 1]) : [];
      const tints = { ...regions, ...Object.fromEntries(lit.map(([slot, colour]) => [slot, [colour, 1]])) };
      return [tints, lit.length || this.regions ? 0.92 : 0];
    },
  },
  watch: {
    address() {
      this.attempt("Drawing the object…", this.load);
    },
    lit() {
      this.previewed = null; // a chip that vanishes under the pointer never reports that it was left
    },
    marking() {
      this.mark().catch((error) => this.$emit("failed", error.message));
    },
    tints() {
      this.repaint();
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
      this.send(droppedFiles(event.dataTransfer));
    });
  },
  methods: {
    async attempt(step, work) {
      this.steps.push(step);
      try {
        await work();
      } catch (error) {
        this.$emit("failed", error.message);
      } finally {
        this.steps.splice(this.steps.indexOf(step), 1);
      }
    },
    async load() {
      const { address, object } = this;
      this.shown = null;
      const [surface, grid] = await Promise.all([
        request(`/${object.id}/surface`).then((response) => response.arrayBuffer()).then(Orbit.parse),
        request(`/${object.id}/grid`).then((response) => response.json()),
      ]).catch((error) => {
        if (address === this.address) throw error;
        return [];
      });
      if (address !== this.address) return; // another object came meanwhile
      this.orbit ??= new Orbit(this.$refs.canvas);
      this.orbit.show(surface, grid);
      this.marks = new Map();
      this.repaint();
      this.shown = address;
    },
    async mark() {
      const { marking, marks, object } = this;
      if (marking && !marks.has(marking)) {
        const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: marking };
        const grid = await (await request(`/${object.id}/grid`, options)).json();
        if (marks.size === KEPT_MARKS) marks.delete(marks.keys().next().value);
        marks.set(marking, grid);
      }
      if (marking !== this.marking || marks !== this.marks) return;
      this.orbit.paint.setMarks(marks.get(marking));
      this.marked = marking;
      this.repaint();
    },
    repaint() {
      this.orbit?.paint.setTints(...this.tints);
      this.orbit?.redraw();
    },
    preview(colours) {
      this.previewed = colours;
    },
    press(event) {
      this.pressed = event;
    },
    click({ offsetX: x, offsetY: y }) {
      const moved = Math.hypot(x - this.pressed.offsetX, y - this.pressed.offsetY);
      if (this.shown && moved < CLICK_SLACK) this.$emit("pick", this.orbit.slotAt(x, y) ?? -1);
    },
    point({ offsetX: x, offsetY: y, buttons }) {
      const slot = this.shown && !buttons ? this.orbit.slotAt(x, y) : null;
      this.pointed = slot === null ? null : { slot, place: { left: `${x}px`, top: `${y}px` } };
    },
    chooseFiles() {
      this.$refs.files.click();
    },
    chosen({ target }) {
      this.send([...target.files]);
      target.value = ""; // so that the same file can be chosen again
    },
    send(found) {
      this.attempt("Uploading and encoding…", async () => {
        const files = await found;
        if (files.length) this.$emit("uploaded", (await upload(files, this.maxFiles, this.maxBytes)).id);
      });
    },
    download(exporting, name) {
      this.attempt("Preparing the download…", () => download(this.object.id, exporting, name));
    },
  },
};
