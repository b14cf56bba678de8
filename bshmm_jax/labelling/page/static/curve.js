// The error by the number of labels: the expected one and, in the demo, the true ones.
import { element, percent } from "./dom.js";
import { Figure } from "./figure.js";

const LINES = {
  expected: { title: "expected", colour: "accent", dashed: false },
  true: { title: "true", colour: "state-2", dashed: false },
  random: { title: "true, with random labels", colour: "muted", dashed: true },
};

export class Curve {
  constructor(Bokeh, host, legend) {
    host.replaceChildren();
    this.legend = legend;
    this.figure = new Figure(Bokeh, host, {
      x_range: new Bokeh.Range1d(),
      y_range: new Bokeh.Range1d(),
      min_border_right: 10,
    });
    const { figure } = this;
    figure.plot.yaxes[0].formatter = new Bokeh.NumeralTickFormatter({ format: "0[.]0%" });
    figure.plot.xaxes[0].ticker.setv({ min_interval: 1, desired_num_ticks: 4 });
    this.sources = {};
    for (const [name, { colour, dashed }] of Object.entries(LINES)) {
      const color = figure.colour(colour);
      this.sources[name] = [
        figure.glyph("Line", ["x", "y"], { line_color: color, line_width: 2, line_dash: dashed ? [5, 4] : [] }),
        figure.glyph("Scatter", ["x", "y"], { fill_color: color, line_color: null, size: 5 }),
      ];
    }
  }

  /** `curves` has the points [labels, error] of some of the `LINES`. */
  draw(curves) {
    const entries = [];
    for (const [name, points] of Object.entries(curves)) {
      const [x, y] = [0, 1].map((axis) => points.map((point) => point[axis]));
      const [line, end] = this.sources[name];
      line.data = { x, y };
      end.data = { x: x.slice(-1), y: y.slice(-1) };
      if (!points.length) continue;
      const { title, colour, dashed } = LINES[name];
      const swatch = element("i", { className: "swatch" });
      swatch.style.borderTop = `2px ${dashed ? "dashed" : "solid"} var(--${colour})`;
      entries.push(element("span", {}, swatch, `${title} `, element("b", {}, percent(y.at(-1)))));
    }
    this.legend.replaceChildren(...entries);
    const points = Object.values(curves).flat();
    const { x_range, y_range } = this.figure.plot;
    x_range.setv({ start: 0, end: 1.03 * Math.max(10, ...points.map(([labels]) => labels)) });
    y_range.setv({ start: 0, end: 1.1 * Math.max(0.005, ...points.map(([, error]) => error)) });
  }
}
