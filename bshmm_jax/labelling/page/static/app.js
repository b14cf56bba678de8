// The front end that the page and the widget share: it sends the person's edits, in order, and shows the replies.
import { addControls } from "./controls.js";
import { Curve } from "./curve.js";
import { counted, showText } from "./dom.js";
import { Link } from "./link.js";
import { Media } from "./media.js";
import { Navigation } from "./navigation.js";
import { showProgress } from "./panels.js";
import { GLANCE, Question, SURPRISE, sameRows } from "./question.js";
import { Viewport } from "./viewport.js";

const REFIT_POLL = 250;
const IDLE_POLL = 1500;

export class App {
  /** The number of actions that are under way or in the queue. */
  waiting = 0;
  #queue = Promise.resolve();
  #failures = 0;
  #edits = 0;
  #editing = false;
  #notice = "";
  #figures = [];

  constructor(Bokeh, root, transport) {
    Object.assign(this, { Bokeh, root, transport });
    const named = (key) =>
      Object.fromEntries([...root.querySelectorAll(`[data-${key}]`)].map((node) => [node.dataset[key], node]));
    this.parts = named("part");
    this.buttons = named("do");
    this.link = new Link(transport, () => this.#warn(this.#notice), this.#warn);
  }

  /** `keyboard` is the node whose key presses are meant for the app. */
  async start(keyboard) {
    const { Bokeh, parts, link } = this;
    const layout = await link.call("layout");
    if (!layout) return;
    this.layout = layout;
    this.viewport = new Viewport(Bokeh, parts, layout, link.call, (anchor, head) => this.question.mark(anchor, head));
    this.media = new Media(parts, this.transport.media, this.refocus);
    this.question = new Question(this);
    this.navigation = new Navigation(this);
    showText(parts.title, layout.title);
    showText(
      parts.saved,
      `${counted(layout.sites, "row")} · ${layout.file ? `answers go to ${layout.file}` : "not on disk"}`,
    );
    showText(parts.introduction, layout.introduction);
    parts.media.hidden = !layout.media;
    await this.drawAgain();
    addControls(this, keyboard);
    this.#poll();
  }

  /** Builds the plots in the present theme's colours. */
  async drawAgain() {
    if (!this.layout) return;
    for (const figure of this.#figures) figure.view?.remove();
    this.curve = new Curve(this.Bokeh, this.parts.curve, this.parts.curveLegend);
    this.#figures = [...this.viewport.build(), this.curve.figure];
    if (this.state) this.question.bringIntoView(GLANCE); // the new charts are empty
    await Promise.all(this.#figures.map((figure) => figure.show()));
    this.viewport.show();
    if (this.state) this.#draw(this.state);
  }

  stop() {
    this.stopped = true;
    for (const figure of this.#figures) figure.view?.remove();
  }

  refocus = () => this.root.focus({ preventScroll: true });

  /** Runs `action` after those before it. If it gives false it failed, and those that counted on it are dropped. */
  inOrder = (action) => {
    const failures = this.#failures;
    this.waiting++;
    this.#queue = this.#queue
      .then(async () => {
        if (this.state && failures === this.#failures && (await action()) === false) this.#failures++;
      })
      .catch(reportError)
      .finally(() => this.waiting--);
  };

  answer(event, state, name) {
    this.#ifSeen(event, `“${name}”`, (rows) => {
      const site = this.state.question?.site;
      const question = rows.first <= site && site <= rows.last ? site : null;
      return this.#edit("answer", { ...rows, state, question });
    });
  }

  skip(event) {
    this.#ifSeen(event, "Skip", ({ first }) => (this.question.asking ? this.#edit("skip", { site: first }) : null));
  }

  remove(event) {
    this.#ifSeen(event, "Remove", (rows) => this.#edit("remove", rows));
  }

  undo() {
    this.inOrder(() => (this.state.canUndo ? this.#edit("undo") : this.#warn("There is nothing to undo.")));
  }

  goOn() {
    this.inOrder(() => (this.state.left === 0 ? this.#edit("go_on") : null));
  }

  back() {
    this.#warn("");
    this.question.jump(null);
  }

  async download(name) {
    showText(this.parts.status, `Preparing ${name}…`);
    this.#warn(await this.transport.download(name).catch(() => this.transport.lost));
    showText(this.parts.status, "");
  }

  /** Queues `edit(rows)` for the rows on the screen at `event`. They must still be the selection at its turn. */
  #ifSeen(event, what, edit) {
    const { question } = this;
    const { rows, inView } = question.sight(event);
    const refuse = (reason) => this.#warn(`${what} was not taken: ${reason}.`);
    this.inOrder(() => {
      if (event.detail > 1) return refuse("a double click counts once");
      if (!question.selection) return refuse("no row is selected");
      if (!sameRows(rows, question.selection)) return refuse("it came before this question was on the screen");
      if (inView) return edit(rows);
      this.parts.question.scrollIntoView({ block: "nearest" });
      this.parts.prompt.scrollIntoView({ block: "nearest" }); // in a window too low for all of it
      question.bringIntoView(GLANCE);
      return refuse("the question was off the screen. Here it is again");
    });
  }

  /** Nothing on the screen moves until the session says that the edit is saved. */
  async #edit(name, fields = {}) {
    const { question, parts } = this;
    const { picked } = question;
    this.#edits++;
    this.#editing = question.saving = true;
    this.#warn("");
    showText(parts.status, "Sending…");
    const state = await this.link.call(name, { ...fields, revision: this.state.revision });
    this.#editing = question.saving = false;
    showText(parts.status, state?.done ?? (this.link.trouble && "The last edit may not have been saved."));
    if (!state) return false;
    // An undo shows the rows that it changed. Rows that were picked in the meantime stay picked.
    const site = state.question?.site;
    const elsewhere = state.undone && !sameRows(state.undone, { first: site, last: site });
    const undone = elsewhere ? { anchor: state.undone.first, head: state.undone.last } : null;
    this.#show(state, question.picked === picked ? undone : question.picked, GLANCE);
  }

  async #poll() {
    let due = 0;
    while (!this.stopped) {
      const wanted = !this.state || this.state.refitting || this.transport.watching(this.root);
      const hurried = this.state?.refitting && !this.link.trouble;
      if (wanted && !this.#editing && (hurried || performance.now() >= due)) {
        await this.#catchUp();
        due = performance.now() + IDLE_POLL;
      }
      await new Promise((resolve) => setTimeout(resolve, REFIT_POLL));
    }
  }

  async #catchUp() {
    const edits = this.#edits;
    const state = await this.link.call("state");
    if (!state || edits !== this.#edits) return; // an edit made meanwhile brings a later state
    if (this.state && state.revision !== this.state.revision) {
      showText(this.parts.status, "");
      if (!state.problem) this.#notice ||= "The labels were changed elsewhere, perhaps in another tab.";
    }
    this.#show(state, this.question.picked, SURPRISE);
  }

  #show(state, picked, wait) {
    const before = this.state;
    this.state = state;
    this.#draw(state);
    this.question.update(state, picked, wait);
    if (state.revision !== before?.revision) this.navigation.fetchLabels();
    this.#warn(this.#notice);
  }

  #draw(state) {
    this.viewport.conceal(state.question?.audit);
    this.viewport.refresh([state.revision, state.fits, state.question?.audit].join());
    showProgress(this.parts, state);
    this.curve.draw(state.curves);
  }

  #warn = (notice = "") => {
    this.#notice = notice;
    showText(this.parts.alert, this.link.trouble || [this.state?.problem, notice].filter(Boolean).join(" "));
  };
}
