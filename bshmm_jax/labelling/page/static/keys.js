// Which key means what.

const DIGITS = [..."1234567890"];
const LETTERS = [..."abcdefghijklmnopqrtvwxyz"]; // s skips and u undoes

/** The number in a name such as "3", "-1", "2.0" or "N2", or NaN. */
const numberIn = (name) =>
  Number(
    name
      .replace("−", "-")
      .match(/(^-)?\d*[.,]?\d+/)?.[0]
      .replace(",", "."),
  );

/**
 * The key of each state, or undefined when the keys run out. Plain words count from 1. Once a name holds a
 * number, a digit means only the state with that number, and the other states are on letters.
 */
export function stateKeys(names) {
  const words = names.map((name) => name.toLowerCase());
  if (words.every((word) => LETTERS.includes(word))) return words;
  const numbers = words.map(numberIn);
  const numbered = numbers.some(Number.isFinite);
  const free = new Set([...DIGITS, ...LETTERS.filter((letter) => letter !== "g")]); // g goes to a place
  const take = (key) => (free.delete(key) ? key : undefined);
  if (!numbered) return words.map(() => take([...free][0]));

  const sole = (number) => numbers.indexOf(number) === numbers.lastIndexOf(number);
  const digits = numbers.map((number) => (sole(number) ? take(String(number)) : undefined));
  for (const digit of DIGITS) free.delete(digit);
  return digits.map((key, state) => key ?? take(words[state][0])).map((key) => key ?? take([...free][0]));
}

/** Runs `actions[key](event)` for the keys that are pressed in `node`, but for those typed into a field. */
export function listenForKeys(node, actions) {
  node.addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    if (event.target.matches("input")) return;
    if (event.target.matches("button") && ["enter", " "].includes(key)) {
      if (event.repeat) event.preventDefault(); // held down, it would press the button again and again
      return;
    }
    const modified = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
    if (!actions[key] || modified) return;
    event.preventDefault();
    event.stopPropagation();
    actions[key](event);
  });
}
