// The front end that the page and the widget share. A transport gives it:
//   send(name, fields)  the promise of a reply from the Python session, rejected if there is none
//   lost                what to say then
//   idlePoll            milliseconds between looks for other tabs' answers, or 0 for none
//   download(name), media(site)  where the session offers them
import { Curve } from "./charts.js";
import { clamp, counted, element, merged, percent, stateColour } from "./dom.js";
import { rowsText, showLabels, showProgress, showRow, showText } from "./panels.js";
import { Viewport } from "./viewport.js";

const STATE_KEYS = [..."1234567890abcdefghijklmnopqrtvwxyz"]; // s skips and u undoes
const REFIT_POLL = 250;
const UNKNOWN = -1;

/** States named 0, 1, 2 are on those very keys; any others count from 1. */
function stateKeys(names) {
  const own = names.map((name) => name.toLowerCase());
  return own.every((name) => STATE_KEYS.includes(name)) ? own : STATE_KEYS;
}

export class App {
  constructor(Bokeh, root, transport) {
    Object.assign(this, { Bokeh, root, transport });
    const named = (key) =>
      Object.fromEntries([...root.querySelectorAll(`[data-${key}]`)].map((node) => [node.dataset[key], node]));
    this.parts = named("part");
    this.buttons = named("do");
    this.figures = [];
    this.fetchRow = merged(() => this.#fetchRow());
    this.fetchLabels = merged(async () => {
      const found = await this.call("labels", { query: this.parts.find.value });
      if (found) showLabels(this.parts, found, (label) => this.#visit(label));
    });
  }

  /** `keyboard` is the node whose key presses are meant for the app. */
  async start(keyboard) {
    const layout = await this.call("layout");
    if (!layout) return;
    this.layout = layout;
    this.viewport = new Viewport(this.Bokeh, this.parts, layout, this.call, (anchor, head) =>
      this.#select({ anchor, head }),
    );
    this.#addControls(keyboard);
    await this.drawAgain();
  }

  /** Builds the plots in the present theme's colours. */
  async drawAgain() {
    if (!this.layout) return;
    this.stop();
    this.stopped = false;
    this.figures = this.viewport.build();
    if (this.layout.demo) {
      this.curve = new Curve(this.Bokeh, this.parts.curve);
      this.figures.push(...this.curve.figures);
    }
    await Promise.all(this.figures.map((figure) => figure.show()));
    this.viewport.show();
    await this.#poll();
  }

  stop() {
    this.stopped = true;
    clearTimeout(this.timer);
    for (const figure of this.figures) figure.view?.remove();
  }

  /** The session's reply; or null, with the reason on show. */
  call = async (name, fields = {}) => {
    let reply;
    try {
      reply = await this.transport.send(name, fields);
    } catch {
      this.lost = true;
    }
    if (reply) this.lost = false;
    if (reply?.refused) this.notice = reply.refused;
    this.#showAlert();
    return reply && !reply.refused ? reply : null;
  };

  #showAlert() {
    showText(this.parts.alert, this.lost ? this.transport.lost : this.notice || this.state?.problem || "");
  }

  #addControls(keyboard) {
    const { parts, layout, viewport } = this;
    const actions = {
      unknown: () => this.#answer(UNKNOWN),
      lookUp: () => layout.demo && this.selection && this.#edit("look_up", this.selection),
      skip: () => this.#atQuestion() && this.#edit("skip", { site: this.selection.first }),
      remove: () => this.row?.labelled && this.#edit("remove", this.selection),
      undo: () => this.state.canUndo && this.#edit("undo"),
      back: () => this.#back(),
      zoomIn: () => viewport.zoom(1 / 2),
      zoomOut: () => viewport.zoom(2),
      showAll: () => viewport.zoom(Infinity),
    };
    for (const [name, button] of Object.entries(this.buttons)) button.onclick = actions[name];

    // Holding down one of these keys must not answer questions unseen.
    const once = {
      "?": actions.unknown,
      a: actions.lookUp,
      s: actions.skip,
      u: actions.undo,
      delete: actions.remove,
      backspace: actions.remove,
    };
    const keys = stateKeys(layout.names);
    layout.names.forEach((name, state) => {
      const answer = () => this.#answer(state);
      const key = element("kbd", {}, keys[state].toUpperCase());
      const button = element("button", { type: "button", className: "state", onclick: answer }, key, name);
      button.style.setProperty("--state", stateColour(state));
      parts.states.append(button);
      once[keys[state]] = answer;
    });
    const repeating = {
      escape: actions.back,
      "+": actions.zoomIn,
      "=": actions.zoomIn,
      "-": actions.zoomOut,
      home: actions.showAll,
      pageup: () => viewport.pan(-1 / 2),
      pagedown: () => viewport.pan(1 / 2),
      arrowleft: (event) => this.#move(-1, event.shiftKey),
      arrowright: (event) => this.#move(1, event.shiftKey),
      "[": () => this.#visitNeighbour(-1),
      "]": () => this.#visitNeighbour(1),
      "/": () => parts.find.focus(),
    };
    keyboard.addEventListener("keydown", (event) => {
      const key = event.key.toLowerCase();
      if (event.target === parts.find) {
        if (key === "enter") parts.labels.querySelector("button")?.click();
        if (key === "escape") this.root.focus({ preventScroll: true });
        return;
      }
      const action = once[key] ?? repeating[key];
      const modified = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
      if (!action || modified || !this.state) return;
      event.preventDefault();
      event.stopPropagation();
      if (!(event.repeat && once[key])) action(event);
    });
    parts.find.oninput = this.fetchLabels;

    showText(parts.title, layout.title);
    this.buttons.lookUp.hidden = parts.demo.hidden = !layout.demo;
    for (const [name, title] of Object.entries(layout.downloads)) {
      const onclick = async () => {
        this.notice = await this.transport.download(name).catch(() => this.transport.lost);
        this.#showAlert();
      };
      parts.downloads.append(element("button", { type: "button", onclick }, `↓ ${title}`));
    }
  }

  async #poll() {
    const { edits } = this;
    const state = this.editing ? null : await this.call("state");
    // An edit made meanwhile has brought a later state.
    if (state && edits === this.edits) {
      if (this.state && state.revision !== this.state.revision) {
        this.notice ||= "The labels were changed elsewhere, perhaps in another tab. This one has caught up.";
      }
      this.#show(state);
    }
    this.#pollLater();
  }

  #pollLater() {
    clearTimeout(this.timer);
    const wait = this.state?.refitting && !this.lost ? REFIT_POLL : this.transport.idlePoll;
    if (wait && !this.stopped) this.timer = setTimeout(() => this.#poll(), wait);
  }

  /** Nothing on screen moves until the session says that the edit is saved. */
  async #edit(name, fields = {}) {
    if (this.editing) return;
    this.editing = true;
    this.edits = (this.edits ?? 0) + 1;
    this.notice = "";
    const state = await this.call(name, { ...fields, revision: this.state.revision });
    this.editing = false;
    if (!state) return this.#poll();
    this.picked = null;
    this.#show(state);
    this.#pollLater();
  }

  #answer(state) {
    if (this.selection) this.#edit("answer", { ...this.selection, state });
  }

  #show(state) {
    const { parts, viewport } = this;
    const before = this.state;
    this.state = state;
    viewport.conceal(state.question?.audit);
    if (!this.picked && state.question && state.question.site !== before?.question?.site) {
      viewport.centre(this.selection);
    }
    viewport.refresh([state.revision, state.fits, state.question?.audit].join());
    if (state.revision !== before?.revision || state.question?.site !== before?.question?.site) {
      this.#select(this.picked);
      this.fetchLabels();
    }
    this.#showQuestion();
    this.#showAlert();
    showText(parts.saved, `${counted(this.layout.sites, "row")} · ${state.saved}`);
    showProgress(parts, state);
    if (this.curve && state.curve.length) {
      const [, chosen, random] = state.curve.at(-1);
      this.curve.draw(state.curve);
      showText(parts.trueError, percent(chosen));
      showText(parts.randomError, percent(random));
    }
  }

  /** The sites that an answer would label: those that the user picked, or else the question's. */
  get selection() {
    const site = this.state?.question?.site;
    const { anchor, head } = this.picked ?? { anchor: site, head: site };
    return anchor == null ? null : { first: Math.min(anchor, head), last: Math.max(anchor, head) };
  }

  #atQuestion() {
    const { selection } = this;
    return selection?.first === selection?.last && this.state?.question?.site === (selection?.first ?? NaN);
  }

  #select(picked) {
    this.picked = picked;
    this.viewport.mark(this.selection);
    this.fetchRow();
  }

  #back() {
    this.notice = "";
    this.#showAlert();
    this.#select(null);
    if (this.selection) this.viewport.centre(this.selection);
  }

  /** Moves the selection, or with `extend` one end of it, by a step that shows at this zoom. */
  #move(direction, extend) {
    const { start, span, sites } = this.viewport;
    const site = this.selection?.first ?? Math.round(start + span / 2);
    const { anchor, head } = this.picked ?? { anchor: site, head: site };
    const next = clamp(head + direction * Math.ceil(span / 200), 0, sites - 1);
    this.#select({ anchor: extend ? anchor : next, head: next });
    this.viewport.reveal(next);
  }

  #visit(label) {
    this.#select({ anchor: label.first, head: label.last });
    this.viewport.centre(label);
    this.root.focus({ preventScroll: true });
  }

  async #visitNeighbour(direction) {
    const site = this.selection?.first ?? Math.round(this.viewport.start);
    const found = await this.call("neighbour", { site, direction });
    if (found?.label) this.#visit(found.label);
  }

  async #fetchRow() {
    const { selection } = this;
    this.row = selection && (await this.call("row", selection));
    showRow(this.parts, this.row, this.row?.media && this.transport.media(selection.first));
    this.#showQuestion();
  }

  #showQuestion() {
    const { parts, buttons, state, row } = this;
    if (!state) return;
    const asking = this.#atQuestion();
    let prompt = state.refitting ? "Choosing the next question…" : "No row is left to ask about";
    if (state.left === 0) prompt = "The budget is spent";
    if (row) prompt = rowsText(row.first, row.last) + (row.label ? `: ${row.label}` : ": which state?");
    showText(parts.prompt, prompt);
    showText(parts.time, row?.time ?? "");
    showText(parts.badge, state.question?.audit ? "Spot check: the model’s guess is hidden" : "");
    buttons.skip.hidden = Boolean(this.picked) && !asking;
    buttons.back.hidden = !buttons.skip.hidden;
    buttons.remove.hidden = !row?.labelled;
    buttons.undo.ariaDisabled = !state.canUndo;
    for (const button of [...parts.states.children, buttons.unknown, buttons.skip, buttons.lookUp]) {
      button.ariaDisabled = !this.selection;
    }
  }
}
