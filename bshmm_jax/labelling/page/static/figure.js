// A BokehJS figure in the page's colours.
import { element } from "./dom.js";

export const RIGHT = 4;
export const PAD = 4;

/** A canvas knows no style sheet, so it is given the colours as the theme resolves them. */
function resolved(host, colour) {
  const probe = host.appendChild(element("i"));
  probe.style.color = colour;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

/** A Bokeh figure that fills `host`, styled like the page. */
export class Figure {
  constructor(Bokeh, host, options) {
    this.Bokeh = Bokeh;
    this.colour = (name) => resolved(host, name.startsWith("var") ? name : `var(--${name})`);
    this.plot = Bokeh.Plotting.figure({
      sizing_mode: "stretch_both",
      tools: [],
      toolbar_location: null,
      background_fill_color: null,
      border_fill_color: null,
      outline_line_color: this.colour("line"),
      min_border_top: PAD,
      min_border_right: RIGHT,
      ...options,
    });
    for (const axis of [...this.plot.xaxes, ...this.plot.yaxes]) {
      axis.setv({
        axis_line_color: null,
        minor_tick_line_color: null,
        major_tick_line_color: this.colour("line"),
        major_tick_in: 0,
        major_tick_out: 4,
        major_label_standoff: 3,
        major_label_text_color: this.colour("muted"),
        major_label_text_font: getComputedStyle(host).fontFamily,
        major_label_text_font_size: "11px",
      });
    }
    for (const axis of this.plot.yaxes) axis.ticker.desired_num_ticks = 4;
    for (const grid of this.plot.xgrids) grid.visible = false;
    for (const grid of this.plot.ygrids) grid.grid_line_color = this.colour("line");
    this.node = host.appendChild(element("div", { className: "plot" }));
  }

  /** Adds a glyph that reads `fields` from a data source, and returns that source. */
  glyph(kind, fields, style) {
    const data = Object.fromEntries(fields.map((field) => [field, []]));
    const source = new this.Bokeh.ColumnDataSource({ data });
    const columns = Object.fromEntries(fields.map((field) => [field, { field }]));
    this.plot.add_glyph(new this.Bokeh[kind]({ ...columns, ...style }), source);
    return source;
  }

  async show() {
    this.view = await this.Bokeh.Plotting.show(this.plot, this.node);
  }
}
