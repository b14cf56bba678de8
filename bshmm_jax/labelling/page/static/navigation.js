// Getting around the recording: by steps, by typing a place, and by the list of labels.
import { clamp, merged, smallButton } from "./dom.js";
import { showLabels } from "./panels.js";

export class Navigation {
  constructor({ parts, layout, link, viewport, question, inOrder, refocus }) {
    Object.assign(this, { parts, link, viewport, question, inOrder });
    this.fetchLabels = merged(async () => {
      const found = await link.call("labels", { query: parts.find.value });
      this.firstFound = found?.labels[0];
      if (found) showLabels(parts, found, (label) => inOrder(() => this.#visit(label)));
    });
    parts.find.oninput = this.fetchLabels;

    const onEnter = (field, action) => {
      field.onkeydown = (event) => {
        if (event.key === "Enter") inOrder(action.bind(this, field.value));
        if (event.key === "Enter" || event.key === "Escape") refocus();
      };
      field.onfocus = () => field.select();
    };
    onEnter(parts.find, this.#visitFound);
    onEnter(parts.goTo, this.#goTo);

    parts.goTo.placeholder = `Go to: ${layout.placeKinds.join(", ")}`;
    parts.sequences.hidden = parts.sequenceSteps.hidden = !layout.sequences.length;
    for (const sequence of layout.sequences) {
      const button = smallButton(sequence.name, () => inOrder(() => this.#visit(sequence)));
      button.title = button.ariaLabel = sequence.title;
      button.style.left = `${(100 * sequence.first) / layout.sites}%`;
      button.style.width = `${(100 * sequence.room) / layout.sites}%`;
      parts.sequences.append(button);
    }
  }

  /** Moves the selection, or with `extend` one end of it, by a step that shows at this zoom. */
  move(direction, extend) {
    const { span, sites } = this.viewport;
    const site = this.#here();
    const { anchor, head } = this.question.picked ?? { anchor: site, head: site };
    const next = clamp(head + direction * Math.ceil(span / 200), 0, sites - 1);
    this.viewport.reveal(next);
    this.question.mark(extend ? anchor : next, next);
  }

  /** `request` names what to step between: labels, sequences or doubtful stretches. */
  async step(request, direction) {
    return this.#visit(await this.link.call(request, { site: this.#here(), direction }));
  }

  #here() {
    return this.question.selection?.first ?? Math.round(this.viewport.start + this.viewport.span / 2);
  }

  /** Selects a place's rows, with the rows `around` it in view. */
  #visit(place) {
    if (!place) return false;
    this.question.jump(place);
    if (place.around) this.viewport.fit(place.around);
  }

  async #visitFound() {
    await this.fetchLabels();
    return this.#visit(this.firstFound);
  }

  /** Goes to the likeliest meaning of `text`, and offers the others. */
  async #goTo(text) {
    const [place, ...others] = (await this.link.call("places", { text, site: this.#here() }))?.places ?? [];
    const offer = (other) => smallButton(`or ${other.title}`, () => this.inOrder(() => this.#visit(other)));
    this.parts.otherPlaces.replaceChildren(...others.map(offer));
    return this.#visit(place);
  }
}
