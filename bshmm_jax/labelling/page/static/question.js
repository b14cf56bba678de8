// The rows that an answer would label, and whether the person has had them before their eyes.
import { merged, rowsText, showText } from "./dom.js";
import { showCells } from "./panels.js";

// Milliseconds for which new rows are on the screen before they take an answer. No one reads faster
// than a glance, and a key meant for the last rows may be on its way if they change unbidden.
export const GLANCE = 200;
export const SURPRISE = 1000;

export const sameRows = (a, b) => a?.first === b?.first && a?.last === b?.last;

const painted = () => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export class Question {
  /** The ends, `anchor` and `head`, of the rows that the person picked in place of the session's question. */
  picked = null;
  #saving = false;
  #shownSince = Infinity;
  #showings = 0;

  constructor({ parts, buttons, layout, link, viewport, media }) {
    Object.assign(this, { parts, buttons, layout, viewport, media });
    this.fetchRow = merged(async () => {
      const { selection } = this;
      const row = selection && (await link.call("row", selection));
      if (!sameRows(selection, this.selection)) return;
      this.row = row;
      showCells(parts, row);
      this.pictured = media.show(row?.media, selection?.first);
      this.#render();
    });
  }

  get selection() {
    const site = this.state?.question?.site;
    const { anchor, head } = this.picked ?? { anchor: site, head: site };
    return anchor == null ? null : { first: Math.min(anchor, head), last: Math.max(anchor, head) };
  }

  /** Whether the selection is the session's question, and no more. */
  get asking() {
    const site = this.state.question?.site;
    return site != null && sameRows(this.selection, { first: site, last: site });
  }

  set saving(saving) {
    this.#saving = saving;
    this.#render();
  }

  /** Follows the session's state. `picked` replaces the person's pick. */
  update(state, picked, wait) {
    const [before, selected] = [this.state, this.selection];
    Object.assign(this, { state, picked });
    const failed = this.selection && !this.row && !this.loading;
    if (!sameRows(selected, this.selection)) this.bringIntoView(selected ? wait : GLANCE);
    else if (failed || state.revision !== before?.revision) this.#present(GLANCE);
    this.#render();
  }

  /** Selects rows by hand. Whoever marks them is looking at them, but has yet to see their picture. */
  mark(anchor, head) {
    if (anchor === this.picked?.anchor && head === this.picked.head) return;
    this.picked = { anchor, head };
    this.#present(0, this.layout.media ? Infinity : 0);
  }

  /** Jumps to some rows or, with null, back to the session's question. */
  jump(rows) {
    this.picked = rows && { anchor: rows.first, head: rows.last };
    this.bringIntoView(GLANCE);
  }

  bringIntoView(wait) {
    if (this.selection) this.viewport.centre(this.selection);
    this.#present(wait);
  }

  /** What the person had on the screen at `event`: the `rows`, if they were ready, and whether `inView`. */
  sight(event) {
    const { selection, parts } = this;
    const visible = (node) => {
      const { left, top, width, height } = node.getBoundingClientRect();
      return node.contains(node.getRootNode().elementFromPoint(left + width / 2, top + height / 3));
    };
    return {
      rows: event.timeStamp >= this.#shownSince ? selection : null,
      inView: selection && this.viewport.shows(selection) && visible(parts.prompt) && visible(parts.signal),
    };
  }

  async #present(wait, shownSince = Infinity) {
    const showing = ++this.#showings;
    const current = () => showing === this.#showings;
    this.#shownSince = shownSince;
    this.row = null;
    this.loading = true;
    this.viewport.mark(this.selection);
    this.#render();
    await Promise.all([this.fetchRow(), this.viewport.fetchDetail()]);
    await this.pictured;
    if (!current()) return;
    this.loading = false;
    this.#render();
    if (wait) await painted().then(() => pause(wait));
    if (current() && this.row) this.#shownSince = Math.min(this.#shownSince, performance.now());
    this.#render();
  }

  #prompt() {
    const { state, row } = this;
    if (!this.selection) {
      if (state.left === 0) return "The budget is spent";
      return state.refitting ? "Choosing the next question…" : "No row is left to ask about";
    }
    if (!row) return "Loading…";
    const rows = rowsText(row.first, row.last);
    if (this.#saving || this.#shownSince === Infinity) return rows;
    return `${rows}: ${row.label ?? "which state?"}`;
  }

  #render() {
    const { parts, buttons, state, row } = this;
    if (!state) return;
    const ready = this.#shownSince < Infinity;
    // The last heading stays through a drag, and fades if the next is slow to come.
    if (row || !ready) showText(parts.prompt, this.#prompt());
    if (row || !ready) showText(parts.place, [row?.sequence, row?.time].filter(Boolean).join(" · "));
    parts.question.ariaBusy = Boolean(this.selection && this.loading);
    showText(parts.badge, state.question?.audit ? "Random check: the model’s guess is hidden" : "");
    buttons.skip.hidden = Boolean(this.picked) && !this.asking;
    buttons.back.hidden = !buttons.skip.hidden;
    buttons.remove.hidden = !row?.labelled;
    buttons.undo.ariaDisabled = !state.canUndo;
    showText(buttons.goOn, state.left === 0 ? `Go on for ${this.layout.budget} more` : "");
    for (const button of [...parts.states.children, buttons.unknown, buttons.skip]) {
      button.ariaDisabled = !ready || this.#saving;
    }
  }
}
