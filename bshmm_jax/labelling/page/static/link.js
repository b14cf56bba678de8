// Requests to the Python session, and whether it is answering them. A transport gives:
//   send(name, fields)  the promise of a reply, rejected if there can be none
//   silent, lost        what to say when a reply is overdue, and when there can be none
//   watching(root)      whether to look now for edits that were made elsewhere
//   download(name), media(site)  where the session offers them

const OVERDUE = 6000;

export class Link {
  #overdue = new Set();
  #lost = false;

  /** `onChange()` hears when `trouble` may have changed, and `onRefusal(reason)` of each refusal. */
  constructor(transport, onChange, onRefusal) {
    Object.assign(this, { transport, onChange, onRefusal });
  }

  get trouble() {
    if (this.#lost) return this.transport.lost;
    return this.#overdue.size ? this.transport.silent : "";
  }

  /** The reply, or null. An overdue request is never given up, because the session may yet carry it out. */
  call = async (name, fields = {}) => {
    const timer = setTimeout(() => {
      this.#overdue.add(timer);
      this.onChange();
    }, OVERDUE);
    const reply = await this.transport.send(name, fields).catch(() => null);
    clearTimeout(timer);
    this.#overdue.delete(timer);
    this.#lost = !reply;
    if (reply?.refused) this.onRefusal(reply.refused);
    this.onChange();
    return reply?.refused ? null : reply;
  };
}
