// The side column's text. Each function fills `parts`, the template's elements by name.
import { counted, element, percent, stateColour, whole } from "./dom.js";

export function showText(node, text) {
  node.hidden = !text;
  if (node.textContent !== text) node.textContent = text;
}

export const rowsText = (first, last) =>
  first === last ? `Row ${whole(first)}` : `Rows ${whole(first)} to ${whole(last)}`;

export function showProgress(parts, { count, left, error, audits, forecast, model, change, refitting }) {
  showText(parts.count, whole(count));
  showText(parts.left, left == null ? "" : `${counted(left, "answer")} left in the budget.`);
  showText(parts.error, error ? percent(error.estimate) : "–");
  const checks = counted(audits, "spot check");
  showText(
    parts.interval,
    error
      ? `90% interval ${percent(error.low)} to ${percent(error.high)}, from ${checks}.`
      : `Too few random spot checks to estimate the error: ${whole(audits)} so far.`,
  );
  showText(
    parts.contradiction,
    forecast == null ? "" : `This contradicts the model’s own forecast of ${percent(forecast)}.`,
  );
  showText(parts.model, model);
  let changed = "No answer yet";
  if (change) {
    const answers = change.edits === 1 ? "answer" : counted(change.edits, "answer");
    changed = `The last ${answers} changed ${counted(change.rows, "decoded row")}`;
  }
  showText(parts.change, refitting ? "Refitting…" : changed);
}

export function showRow(parts, row, mediaAddress) {
  showText(parts.rowTitle, row ? rowsText(row.first, row.first) : "No row is selected");
  const cells = (row?.cells ?? []).flatMap(([name, cell]) => [element("dt", {}, name), element("dd", {}, cell)]);
  parts.cells.replaceChildren(...cells);

  const media = row?.media;
  parts.media.hidden = !media;
  // A sound plays on while the rows that share it are visited.
  if (parts.media.dataset.name === media?.name) return;
  parts.media.dataset.name = media?.name ?? "";
  const complain = (text) => parts.media.replaceChildren(element("p", { className: "warning" }, text));
  if (!media) parts.media.replaceChildren();
  else if (media.problem) complain(media.problem);
  else {
    const properties = { src: mediaAddress, alt: media.name, controls: true };
    const player = element(media.kind === "image" ? "img" : "audio", properties);
    player.onerror = () => player.isConnected && complain(`${media.name} cannot be shown.`);
    parts.media.replaceChildren(player);
  }
}

export function showLabels(parts, { labels, total }, visit) {
  const items = labels.map((label) => {
    const button = element(
      "button",
      { type: "button", title: label.time, onclick: () => visit(label) },
      element("i", { className: "swatch labelled" }),
      element("span", {}, label.state < 0 ? "can’t tell" : label.name),
      element("span", { className: "muted" }, rowsText(...label.rows)),
    );
    if (label.state >= 0) button.style.setProperty("--state", stateColour(label.state));
    return element("li", {}, button);
  });
  parts.labels.replaceChildren(...items);
  const none = parts.find.value ? "No label matches." : "Your labels will be listed here.";
  const rest = total - labels.length;
  showText(parts.more, total ? (rest ? `Search to reach ${whole(rest)} more.` : "") : none);
}
