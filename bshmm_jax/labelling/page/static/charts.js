// The charts of the recording. Site i of the recording is at x = i.
import { element, stateColour } from "./dom.js";
import { Figure, PAD, RIGHT } from "./figure.js";

const LEFT = 76;
const LANE = 15;
const LEAST_CHANNEL = 56;
const SYMBOL_LANE = 12;
const MAX_NAMED_SYMBOLS = 12;

/** A figure of a chart's stack, with the names of its lanes, top first, in the left margin. */
function strip(Bokeh, host, className, names, options) {
  const node = host.appendChild(element("div", { className: `strip ${className}` }));
  const bottom = options.min_border_bottom ?? PAD;
  const figure = new Figure(Bokeh, node, {
    min_border_left: LEFT,
    min_border_bottom: bottom,
    x_axis_type: null,
    x_range: new Bokeh.Range1d({ start: 0, end: 1 }),
    y_axis_type: null,
    y_range: new Bokeh.Range1d({ start: -0.5, end: names.length - 0.5 }),
    ...options,
  });
  const spans = names.map((name) => element("span", { title: name }, name));
  const margin = node.appendChild(element("div", { className: "names" }, ...spans));
  margin.style.cssText = `top: ${PAD}px; bottom: ${bottom}px; width: ${LEFT}px`;
  return { node, figure };
}

/** One observed column. */
class ChannelStrip {
  constructor(Bokeh, host, channel, detailed, title) {
    this.channel = channel;
    const { name, symbols } = channel;
    const named = symbols && symbols.length <= MAX_NAMED_SYMBOLS ? symbols.toReversed() : [];
    const { node, figure } = strip(Bokeh, host, "channel", detailed ? named : [name], {
      y_axis_type: detailed && !symbols ? "linear" : null,
    });
    this.height = Math.max(LEAST_CHANNEL, named.length * SYMBOL_LANE + 2 * PAD);
    if (detailed) {
      node.style.height = `${this.height}px`;
      const caption = node.appendChild(element("div", { className: "caption" }, title));
      caption.style.left = `${LEFT + 2}px`;
    }
    const color = figure.colour("signal");
    this.figure = figure;
    this.breaks = figure.glyph("VSpan", ["x"], { line_color: figure.colour("muted"), line_dash: [3, 3] });
    this.line = figure.glyph("Line", ["x", "y"], {
      line_color: color,
      line_alpha: detailed ? 0.8 : 0.6,
      line_join: "round",
    });
    this.dots = figure.glyph("Scatter", ["x", "y"], { fill_color: color, line_color: null, size: 3.5 });
  }

  draw({ start, width, breaks }, { low, high }, dotted) {
    const centre = (bucket) => start + bucket * width + (width - 1) / 2;
    const x = low.flatMap((_, bucket) => [centre(bucket), centre(bucket)]);
    const y = low.flatMap((value, bucket) => [value ?? NaN, high[bucket] ?? NaN]);
    this.line.data = { x, y };
    // A line cannot show a value between two gaps.
    const dots = [...low.keys()].filter((i) => low[i] != null && (dotted || (low[i - 1] ?? low[i + 1]) == null));
    this.dots.data = { x: dots.map(centre), y: dots.map((bucket) => low[bucket]) };
    this.breaks.data = { x: breaks.map((site) => site - 0.5) };

    // The scale of the whole recording stays, so that a level looks the same at every question.
    const values = [...this.channel.range, ...y.filter(Number.isFinite)];
    const [least, most] = [Math.min(...values), Math.max(...values)];
    const margin = this.channel.symbols ? 0.5 : 0.06 * (most - least) || 1;
    this.figure.plot.y_range.setv({ start: least - margin, end: most + margin });
  }
}

/** Runs of equal, nonzero values, as [first, last, value]. */
function runs(values) {
  const found = [];
  values.forEach((value, i) => {
    if (value && value === values[i - 1]) found.at(-1)[1] = i;
    else if (value) found.push([i, i, value]);
  });
  return found;
}

function columns(fields, rows) {
  return Object.fromEntries(fields.map((field, i) => [field, rows.map((row) => row[i])]));
}

/** A lane for each state, so that its place tells it apart, then the doubt and the time axis. */
class StateStrip {
  constructor(Bokeh, host, names, axisHeight) {
    this.top = names.length + 1;
    const { node, figure } = strip(Bokeh, host, "states", [...names, "doubt"], {
      x_axis_type: "linear",
      y_range: new Bokeh.Range1d({ start: 0, end: this.top }),
      min_border_bottom: axisHeight,
    });
    this.height = this.top * LANE + PAD + axisHeight;
    node.style.height = `${this.height}px`;
    this.figure = figure;
    this.colours = names.map((_, state) => figure.colour(stateColour(state)));
    const [text, card, muted] = ["text", "card", "muted"].map(figure.colour);
    this.decoded = figure.glyph("Quad", ["left", "right", "bottom", "top", "fill_color", "fill_alpha"], {
      line_color: null,
    });
    this.doubt = figure.glyph("VArea", ["x", "y2"], { y1: 0, fill_color: muted, fill_alpha: 0.75 });
    this.intervals = figure.glyph("Segment", ["x0", "x1", "y0", "y1"], { line_color: text, line_width: 2 });
    this.labels = figure.glyph("Scatter", ["x", "y"], {
      marker: "diamond",
      size: 12,
      fill_color: text,
      line_color: card,
    });
    this.unknown = figure.glyph("Scatter", ["x"], { marker: "x", y: 0.5, size: 7, line_color: text });

    // Bokeh's own ways to name ticks would run users' cells as TeX, or need eval.
    const cells = new Map();
    class CellFormatter extends Bokeh.BasicTickFormatter {
      doFormat(ticks) {
        return ticks.map((tick) => cells.get(tick) ?? "");
      }
    }
    this.cells = cells;
    this.ticker = new Bokeh.FixedTicker({ ticks: [] });
    figure.plot.xaxes[0].setv({ ticker: this.ticker, formatter: new CellFormatter() });
  }

  draw({ start, width, decoded, doubt, labelled, unknown, ticks }) {
    const edge = (bucket) => start + bucket * width - 0.5;
    const middle = (state) => this.top - state - 0.5;
    const bars = (decoded ?? []).flatMap((shares, state) =>
      runs(shares).map(([first, last, share]) => [
        edge(first),
        edge(last + 1),
        middle(state) - 0.38,
        middle(state) + 0.38,
        this.colours[state],
        0.25 + 0.5 * share,
      ]),
    );
    this.decoded.data = columns(["left", "right", "bottom", "top", "fill_color", "fill_alpha"], bars);
    // The lane is full at an even chance of being wrong.
    const y2 = (doubt ?? []).map((chance) => Math.min(2 * chance, 1));
    this.doubt.data = { x: y2.map((_, bucket) => edge(bucket + 0.5)), y2 };

    const labels = labelled.flatMap((any, state) =>
      runs(any).map(([first, last]) => [edge(first + 0.5), edge(last + 0.5), middle(state), middle(state)]),
    );
    this.intervals.data = columns(["x0", "x1", "y0", "y1"], labels);
    this.labels.data = columns(
      ["x", "y"],
      labels.flatMap(([x0, x1, y]) => [
        [x0, y],
        [x1, y],
      ]),
    );
    this.unknown.data = { x: runs(unknown).flatMap(([first, last]) => [edge(first + 0.5), edge(last + 0.5)]) };

    this.cells.clear();
    for (const [site, text] of ticks) this.cells.set(site, text);
    this.ticker.ticks = [...this.cells.keys()];
  }
}

/** Channels above states, on one range of sites. The overview has the first channel only. */
export class Chart {
  constructor(Bokeh, host, { channels, names, tickLines }, detailed) {
    host.replaceChildren();
    this.range = { start: 0, end: 1 };
    // Some of many channels may be scrolled out of view.
    const counter = (i) => (channels.length > 3 ? ` (${i + 1} of ${channels.length})` : "");
    this.channels = (detailed ? channels : channels.slice(0, 1)).map(
      (channel, i) => new ChannelStrip(Bokeh, host, channel, detailed, channel.name + counter(i)),
    );
    const axisHeight = 11 + 14 * tickLines;
    this.states = new StateStrip(Bokeh, host, names, axisHeight);
    const strips = [...this.channels, this.states];
    this.figures = strips.map((each) => each.figure);
    host.parentNode.style.setProperty("--margins", `${LEFT}px ${RIGHT}px`);
    host.parentNode.style.setProperty("--least-height", `${strips.reduce((sum, each) => sum + each.height, 0)}px`);
    this.overlay = host.appendChild(element("div", { className: "overlay" }));
    this.overlay.style.cssText = `left: ${LEFT}px; right: ${RIGHT}px; bottom: ${axisHeight}px`;
    this.window = this.overlay.appendChild(element("div", { className: "window", hidden: true }));
    this.mark = this.overlay.appendChild(element("div", { className: "mark", hidden: true }));
  }

  /** Each figure is a Bokeh document of its own, so they cannot share one range. */
  setRange(start, end) {
    this.range = { start, end };
    for (const { plot } of this.figures) plot.x_range.setv(this.range);
  }

  draw(view) {
    const dotted = this.range.end - this.range.start < this.overlay.clientWidth / 3;
    this.channels.forEach((each, i) => {
      each.draw(view, view.channels[i], dotted);
    });
    this.states.draw(view);
  }

  /** Lays `box`, the mark or the window, over the range from `start` to `end`. */
  place(box, start, end) {
    const span = this.range.end - this.range.start;
    box.hidden = false;
    box.style.left = `${(100 * (start - this.range.start)) / span}%`;
    box.style.width = `${(100 * (end - start)) / span}%`;
  }

  /** The x under the pointer. */
  at({ clientX }) {
    const { left, width } = this.overlay.getBoundingClientRect();
    return this.range.start + ((clientX - left) / width) * (this.range.end - this.range.start);
  }
}
