// The widget's transport: messages to the kernel. Python joins the shared modules to this one.
import { App } from "./app.js";

function kernelTransport(model) {
  const waiting = new Map();
  model.on("msg:custom", ({ id, reply }) => {
    waiting.get(id)?.(reply);
    waiting.delete(id);
  });
  return {
    silent:
      "The kernel is not answering. If it is busy, the widget goes on afterwards; if it was restarted, run the cell again.",
    lost: "The kernel is not answering. Run the cell again.",
    // Each look makes the kernel flash busy, so only a widget in use looks.
    watching: (root) => root.matches(":hover, :focus-within"),
    send: (name, fields) =>
      new Promise((resolve) => {
        // Every view of the widget hears every reply, so ids must differ between views.
        const id = Math.random();
        waiting.set(id, resolve);
        model.send({ id, name, fields });
      }),
  };
}

async function render({ model, el }) {
  const transport = kernelTransport(model);
  // Sent as a message, these megabytes are never saved in the notebook.
  const { html, bokeh } = await transport.send("assets", {});
  const address = URL.createObjectURL(new Blob([bokeh], { type: "text/javascript" }));
  const { default: Bokeh } = await import(address);
  URL.revokeObjectURL(address);

  const root = el.appendChild(new DOMParser().parseFromString(html, "text/html").querySelector(".bshmm"));
  const app = new App(Bokeh, root, transport);
  const theme = new MutationObserver(() => app.drawAgain());
  theme.observe(document.body, { attributeFilter: ["data-jp-theme-light", "data-vscode-theme-kind"] });
  await app.start(root);
  return () => {
    theme.disconnect();
    app.stop();
  };
}

export default { render };
