// Ties the buttons and the keys to what they do.
import { element, smallButton, stateColour } from "./dom.js";
import { listenForKeys, stateKeys } from "./keys.js";

const UNKNOWN = -1;

/** `keyboard` is the node whose key presses are meant for the app. */
export function addControls(app, keyboard) {
  const { parts, buttons, layout, viewport, navigation, inOrder } = app;
  // A key that is held down edits once, and piles up no steps behind a slow link.
  const once = (action) => (event) => event.repeat || action(event);
  const queued = (action) => (event) => (event.repeat && app.waiting) || inOrder(() => action(event));
  const step = (request, direction) => queued(() => navigation.step(request, direction));

  // By the name of a button, if there is one: what it does, then its keys.
  const controls = {
    unknown: [once((event) => app.answer(event, UNKNOWN, "can’t tell")), "?"],
    skip: [once((event) => app.skip(event)), "s"],
    remove: [once((event) => app.remove(event)), "delete", "backspace"],
    undo: [once(() => app.undo()), "u"],
    goOn: [() => app.goOn()],
    back: [queued(() => app.back()), "escape"],
    left: [queued((event) => navigation.move(-1, event.shiftKey)), "arrowleft"],
    right: [queued((event) => navigation.move(1, event.shiftKey)), "arrowright"],
    lastLabel: [step("next_label", -1), "["],
    nextLabel: [step("next_label", 1), "]"],
    lastDoubt: [step("next_doubt", -1), ","],
    nextDoubt: [step("next_doubt", 1), "."],
    lastSequence: [step("next_sequence", -1), "<"],
    nextSequence: [step("next_sequence", 1), ">"],
    zoomIn: [() => viewport.zoom(1 / 2), "+", "="],
    zoomOut: [() => viewport.zoom(2), "-"],
    showAll: [() => viewport.zoom(Infinity), "home"],
    panLeft: [() => viewport.pan(-1 / 2), "pageup"],
    panRight: [() => viewport.pan(1 / 2), "pagedown"],
    listen: [once(() => app.media.play()), " "],
    find: [() => parts.find.focus(), "/"],
    goTo: [() => parts.goTo.focus(), "g"],
  };
  const actions = {};
  for (const [name, [action, ...keys]] of Object.entries(controls)) {
    if (buttons[name]) buttons[name].onclick = action;
    for (const key of keys) actions[key] = action;
  }

  const keys = stateKeys(layout.names);
  layout.names.forEach((name, state) => {
    const onclick = once((event) => app.answer(event, state, name));
    const button = element("button", { type: "button", className: "state", onclick }, name);
    button.style.setProperty("--state", stateColour(state));
    parts.states.append(button);
    if (!keys[state]) return;
    button.prepend(element("kbd", {}, keys[state].toUpperCase()));
    actions[keys[state]] = onclick;
  });
  parts.goToKey.hidden = keys.includes("g");
  listenForKeys(keyboard, actions);

  for (const [name, title] of Object.entries(layout.downloads)) {
    parts.downloads.append(smallButton(`↓ ${title}`, () => app.download(name)));
  }
  // A clicked button that kept the focus would be pressed again by Space.
  app.root.addEventListener("click", (event) => event.detail && event.target.closest("button") && app.refocus());
}
