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

/** Runs `task` on demand, never twice at once: calls made meanwhile merge into one more run. */
export function merged(task) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    try {
      while (wanted) {
        wanted = false;
        await task();
      }
    } finally {
      running = false;
    }
  };
}
