// Which sites are in view and which are selected, and the data that the two charts need for them.
import { Chart } from "./charts.js";
import { clamp, merged } from "./dom.js";

const FIRST_SPAN = 200;
const LEAST_SPAN = 10;
const BUCKETS_IN_VIEW = 1024;
const PIXELS_PER_TICK = 130;

/** `begin(event)` hears of a press on `node`, and returns what follows the pointer until it is let go. */
function onDrag(node, begin) {
  node.onpointerdown = (first) => {
    if (first.button) return;
    node.setPointerCapture(first.pointerId);
    node.onpointermove = begin(first);
    node.onlostpointercapture = () => {
      node.onpointermove = null;
    };
    node.onpointermove(first);
  };
}

export class Viewport {
  /** `onSelect(anchor, head)` hears of sites that the pointer selects. */
  constructor(Bokeh, hosts, layout, call, onSelect) {
    Object.assign(this, { Bokeh, hosts, layout, call, sites: layout.sites });
    this.start = -0.5;
    this.span = Math.min(FIRST_SPAN, this.sites);
    this.fetchDetail = merged(() => this.#fetch(this.detail, this.start, this.span));
    this.fetchOverview = merged(() => this.#fetch(this.overview, -0.5, this.sites));

    const site = (event) => clamp(Math.round(this.detail.at(event)), 0, this.sites - 1);
    onDrag(hosts.detail, (first) => {
      const anchor = site(first); // now, because the view may move under the pointer
      return (event) => onSelect(anchor, site(event));
    });
    onDrag(hosts.overview, () => (event) => this.show(this.overview.at(event) - this.span / 2));
    hosts.detail.onwheel = (event) => {
      if (this.detail.at(event) < this.start) return; // over the margin, it scrolls the channels
      event.preventDefault();
      const { deltaX, deltaY, shiftKey } = event;
      if (shiftKey || Math.abs(deltaX) > Math.abs(deltaY)) this.pan((deltaX || deltaY) / 800);
      else this.zoom(2 ** clamp(deltaY / 300, -1, 1), this.detail.at(event));
    };
  }

  /** Makes the charts, at the start and when the theme changes. */
  build() {
    this.detail = new Chart(this.Bokeh, this.hosts.detail, this.layout, true);
    this.overview = new Chart(this.Bokeh, this.hosts.overview, this.layout, false);
    this.overview.setRange(-0.5, this.sites - 0.5);
    return [...this.detail.figures, ...this.overview.figures];
  }

  show(start = this.start, span = this.span) {
    this.span = span;
    this.start = clamp(start, -0.5, this.sites - 0.5 - span);
    this.detail.setRange(this.start, this.start + span);
    this.overview.place(this.overview.window, this.start, this.start + span);
    this.mark(this.selection);
    this.fetchDetail();
  }

  pan(share) {
    this.show(this.start + share * this.span);
  }

  /** Scales the span about `pivot`: by default the selection if it is in view, or the middle. */
  zoom(factor, pivot = this.#sees(this.selection?.first) ? this.selection.first : this.start + this.span / 2) {
    const span = clamp(this.span * factor, Math.min(LEAST_SPAN, this.sites), this.sites);
    this.show(pivot - ((pivot - this.start) * span) / this.span, span);
  }

  centre({ first, last }) {
    const span = clamp(1.5 * (last - first), this.span, this.sites);
    this.show((first + last - span) / 2, span);
  }

  /** Fills the view with these sites. */
  fit({ first, last }) {
    const span = clamp(1.04 * (last - first + 1), Math.min(LEAST_SPAN, this.sites), this.sites);
    this.show((first + last - span) / 2, span);
  }

  /** Whether all of these sites are in view, with their signal drawn. */
  shows({ first, last }) {
    const { held } = this.detail;
    return this.#sees(first) && this.#sees(last) && held?.start <= first && last < held.stop;
  }

  reveal(site) {
    if (!this.#sees(site)) this.show(site - this.span / 2);
  }

  mark(selection) {
    this.selection = selection;
    for (const chart of [this.detail, this.overview]) {
      if (selection) chart.place(chart.mark, selection.first - 0.5, selection.last + 0.5);
      else chart.mark.hidden = true;
    }
  }

  /** Takes the model's opinion off the screen at once, and out of any view that is on its way. */
  conceal(concealed) {
    this.concealed = concealed;
    for (const chart of [this.detail, this.overview]) {
      if (concealed && chart.view?.decoded) this.#draw(chart, chart.view);
    }
  }

  /** Fetches both charts' data again if `version`, of the labels and the estimate, has moved. */
  refresh(version) {
    this.version = version;
    return Promise.all([this.fetchDetail(), this.fetchOverview()]);
  }

  #sees(site) {
    return site > this.start && site < this.start + this.span;
  }

  #draw(chart, view) {
    chart.view = this.concealed ? { ...view, decoded: null, doubt: null } : view;
    chart.draw(chart.view);
  }

  /** Holds a span's worth on either side, so that panning seldom waits for data. */
  async #fetch(chart, start, span) {
    const width = 2 ** Math.max(0, Math.ceil(Math.log2(span / BUCKETS_IN_VIEW)));
    const least = Math.max(1, span / clamp(chart.overlay.clientWidth / PIXELS_PER_TICK, 2, 20));
    const decade = 10 ** Math.floor(Math.log10(least));
    const tick = [1, 2, 5, 10].map((digit) => digit * decade).find((step) => step >= least);
    const around = (margin) => ({
      start: Math.max(0, Math.floor(start - margin * span)),
      stop: Math.min(this.sites, Math.ceil(start + (1 + margin) * span)),
    });
    const [needed, held, key] = [around(0.3), chart.held, [this.version, width, tick].join()];
    if (held?.key === key && held.start <= needed.start && held.stop >= needed.stop) return;
    const view = await this.call("view", { ...around(1), width, tick });
    if (!view) return;
    chart.held = { key, ...around(1) };
    this.#draw(chart, view);
  }
}
