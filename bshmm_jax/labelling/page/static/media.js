// The picture or sound that the selected row names.
import { element, showText } from "./dom.js";

const clock = (seconds) => `${Math.floor(seconds / 60)}:${(seconds % 60).toFixed(2).padStart(5, "0")}`;

/** Where a row is in a sound of `duration` that many rows share, and how that is known. */
function moment({ share, seconds }, duration) {
  if (seconds) {
    const [first, now, last] = seconds;
    // The times count from the sound's start if they can, or else it starts at its first row.
    const origin = [0, first].find((start) => start <= first && last - start <= 1.001 * duration);
    if (origin != null) return [now - origin, "by its time"];
  }
  return [share * duration, "if the rows span the sound evenly"];
}

export class Media {
  /** `address(site)` is where a row's file is. `refocus()` gives the keys back to the page. */
  constructor(parts, address, refocus) {
    Object.assign(this, { parts, address, refocus });
  }

  /** Resolves when a picture can be seen. A sound is kept while the rows that share it are visited. */
  show(media, site) {
    const kept = media?.name === this.media?.name;
    this.media = media;
    if (!kept) this.loading = this.#load(media, site);
    this.#cue();
    return this.loading;
  }

  /** Plays the sound from the selected row, or stops it. */
  play() {
    if (!this.sound) return;
    if (!this.sound.paused) return this.sound.pause();
    this.#cue();
    this.sound.play().catch(() => {}); // `onerror` reports a sound that cannot be played
  }

  async #load(media, site) {
    // A player that is only taken off the page keeps its connection, and a browser has six.
    this.sound?.removeAttribute("src");
    this.sound?.load();
    this.sound = null;
    const show = (...nodes) => media?.name === this.media?.name && this.parts.player.replaceChildren(...nodes);
    const complain = (text) => show(element("p", { className: "warning" }, text));
    const fail = () => complain(`This browser could not open ${media.name}.`);
    if (!media) show();
    else if (media.problem) complain(media.problem);
    else if (media.kind === "image") {
      const picture = element("img", { src: this.address(site), alt: media.name });
      await picture.decode().then(() => show(picture), fail);
    } else {
      this.sound = element("audio", { src: this.address(site), controls: true, preload: "metadata", tabIndex: -1 });
      this.sound.onerror = fail;
      this.sound.onloadedmetadata = () => this.#cue();
      // The browser's own controls would keep every key to themselves.
      for (const type of ["focus", "play", "pause", "seeked", "volumechange"]) {
        this.sound.addEventListener(type, ({ target }) => target.matches(":focus-within") && this.refocus());
      }
      show(this.sound);
    }
  }

  #cue() {
    const { sound, media, parts } = this;
    parts.listen.hidden = !sound;
    let where = "";
    if (sound?.duration < Infinity) {
      const [seconds, reason] = media.within ? moment(media.within, sound.duration) : [0];
      sound.currentTime = seconds;
      if (reason) where = `This row is at ${clock(seconds)}, ${reason}.`;
    }
    showText(parts.moment, where);
  }
}
