// The page's transport: HTTP. Addresses are relative, so each carries the token in the path.
import { App } from "./app.js";
import Bokeh from "./bokeh.js";
import { element } from "./dom.js";

const transport = {
  silent:
    "The server is not answering. It may be busy or suspended, or the connection may be down. " +
    "The page goes on when it answers.",
  lost:
    "The server is not answering, so nothing more can be saved. Every label listed here was saved. " +
    "Run the same command again, and go on at the address that it prints.",
  watching: () => true,

  async send(name, fields) {
    const response = await fetch(`api/${name}`, { method: "POST", body: JSON.stringify(fields) });
    return response.json();
  },

  media: (site) => `media/${site}`,

  /** Saves a file, or returns the reason why not. */
  async download(name) {
    const response = await fetch(`download/${name}`);
    if (!response.ok) return (await response.json()).refused;
    const href = URL.createObjectURL(await response.blob());
    element("a", { href, download: name }).click();
    URL.revokeObjectURL(href);
  },
};

const app = new App(Bokeh, document.querySelector(".bshmm"), transport);
matchMedia("(prefers-color-scheme: dark)").onchange = () => app.drawAgain();
await app.start(document);
if (app.layout) document.title = `${app.layout.title} · bshmm`;
