/** A new element. Strings among `children` become text nodes, so users' text is never markup. */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const stateColour = (state) => `var(--state-${state % 8})`;
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const whole = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${(100 * share).toFixed(share && share < 0.01 ? 2 : 1)}%`;

export const rowsText = (first, last) =>
  first === last ? `Row ${whole(first)}` : `Rows ${whole(first)} to ${whole(last)}`;

export function showText(node, text) {
  node.hidden = !text;
  if (node.textContent !== text) node.textContent = text;
}

export const smallButton = (text, onclick) => element("button", { type: "button", title: text, onclick }, text);

/** Runs `task` on demand, never twice at once: calls made meanwhile merge into one more run, and wait for it. */
export function merged(task) {
  let running = null;
  let wanted = false;
  async function run() {
    try {
      while (wanted) {
        wanted = false;
        await task();
      }
    } finally {
      running = null;
    }
  }
  return () => {
    wanted = true;
    running ??= run();
    return running;
  };
}
