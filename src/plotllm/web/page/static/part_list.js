// The rows of part_list.py. They are drawn here, so that hundreds are quick and the focus stays where it is.

export default {
  template: `
    <ul aria-label="Parts">
      <li v-for="row in rows" :key="row.number" :class="{ selected: row.selected, unseen: row.hidden }"
        :style="{ '--colour': row.colour }">
        <input type="checkbox" :checked="row.selected" :aria-label="'Select ' + row.name"
          @click.prevent="choose(row, true)" />
        <input v-if="renaming === row.number" :ref="(box) => (this.box = box)" type="text" class="name" aria-label="Name"
          :value="row.name" :maxlength="longest" @keydown.enter.prevent="finish(row, $event, true)"
          @keydown.esc.stop="finish(row, $event, false)" @blur="finish(row, $event, true)" />
        <button v-else class="name" :title="row.name" @click="choose(row, $event.ctrlKey || $event.metaKey || $event.shiftKey)"
          @dblclick="rename(row)" @keydown.f2="rename(row)" @keydown.delete="act('delete', row)">{{ row.name }}</button>
        <span class="confidence" :title="row.origin">{{ row.confidence }}</span>
        <span class="share" title="Its share of the surface">{{ row.share }}</span>
        <button class="icon" :aria-label="'Rename ' + row.name" title="Rename" @click="rename(row)">
          <q-icon name="edit" />
        </button>
        <button class="icon" :aria-label="(row.hidden ? 'Show ' : 'Hide ') + row.name"
          :title="row.hidden ? 'Show' : 'Hide'" @click="act(row.hidden ? 'show' : 'hide', row)">
          <q-icon :name="row.hidden ? 'visibility_off' : 'visibility'" />
        </button>
      </li>
    </ul>`,
  props: { rows: Array, longest: Number },
  emits: ["act"],
  data: () => ({ renaming: null }),
  watch: {
    async rows(rows, before) {
      const first = (list) => list.find((row) => row.selected)?.number;
      if (first(rows) === first(before)) return;
      await this.$nextTick();
      this.$el.querySelector(".selected")?.scrollIntoView({ block: "nearest" });
    },
  },
  methods: {
    act(action, { number }, name) {
      this.$emit("act", { action, number, name });
    },
    choose(row, also) {
      this.act(also ? "toggle" : "select", row);
    },
    async rename(row) {
      this.renaming = row.number;
      await this.$nextTick();
      this.box.focus();
      this.box.select();
    },
    async finish(row, { target, type }, keep) {
      if (this.renaming === null) return;
      const line = target.parentElement;
      this.renaming = null;
      if (keep && target.value.trim() && target.value !== row.name) this.act("rename", row, target.value);
      await this.$nextTick();
      if (type !== "blur") line.querySelector("button.name").focus();
    },
  },
};
