// The side column's text. Each function fills `parts`, the template's elements by name.
import { counted, element, percent, rowsText, showText, stateColour, whole } from "./dom.js";

export function showProgress(parts, { count, left, expected, account, model, change, refitting }) {
  showText(parts.count, whole(count));
  showText(parts.left, left ? `${counted(left, "answer")} left in the budget.` : "");
  showText(parts.error, expected == null ? "–" : percent(expected));
  const sentences = account.map((sentence) => element("p", {}, sentence));
  if (parts.account.textContent !== account.join("")) parts.account.replaceChildren(...sentences);
  parts.progress.ariaBusy = refitting;
  let changed = "";
  if (change) {
    const edits = change.edits === 1 ? "edit" : counted(change.edits, "edit");
    changed = `The last ${edits} changed ${counted(change.rows, "decoded row")}.`;
  }
  showText(parts.change, refitting ? "Refitting: these figures may lack the last answers." : changed);
  showText(parts.model, `Model: ${model}`);
}

export function showCells(parts, row) {
  showText(parts.rowTitle, row ? rowsText(row.first, row.first) : "No row is selected");
  const cells = (row?.cells ?? []).flatMap(([name, cell]) => [element("dt", {}, name), element("dd", {}, cell)]);
  parts.cells.replaceChildren(...cells);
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
