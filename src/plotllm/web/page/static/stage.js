// The browser's half of stage.py.

import { Orbit } from "orbit";
import { download, droppedFiles, request, upload } from "transfer";

const CLICK_SLACK = 5; // pixels; a longer move is a drag

export default {
  template: `
    <div :class="{ dropping }" :data-shown="shown">
      <canvas ref="canvas" role="img" aria-label="The 3D object" :class="{ pointing: pointed }"
        @pointerdown="press" @click="click" @pointermove="point" @pointerleave="pointed = null" />
      <div v-if="pointed" class="pointed" :style="pointed.place">{{ "<part_" + pointed.slot + ">" }}</div>
      <div v-if="steps.length" class="progress" role="status">{{ steps.at(-1) }}</div>
      <input ref="files" type="file" multiple hidden @change="chosen" />
    </div>`,
  props: { object: Object, lit: Object, regions: Boolean, palette: Array, maxBytes: Number, maxFiles: Number },
  emits: ["pick", "uploaded", "failed"],
  data: () => ({ previewed: null, pointed: null, dropping: false, steps: [], shown: null }),
  computed: {
    address() {
      return this.object && `${this.object.id} ${this.object.up}`;
    },
    tints() {
      const lit = Object.entries(this.previewed ?? this.lit ?? {});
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
      this.repaint();
      this.shown = address;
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
