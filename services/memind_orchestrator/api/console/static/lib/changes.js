// Listens for changes to the log. A hidden tab disconnects, because a browser allows only six connections to a host.

const RETRY_MS = 2000;

export class Changes {
  #source = null;
  #retry = null;
  #onChange;
  #onBreak;

  constructor({ onChange, onBreak }) {
    [this.#onChange, this.#onBreak] = [onChange, onBreak];
  }

  listen(wanted) {
    if (!wanted) return this.#close();
    if (this.#source) return;
    this.#source = new EventSource("api/changes");
    this.#source.addEventListener("change", this.#onChange);
    this.#source.onerror = () => {
      this.#source.close(); // reconnect ourselves: EventSource does not retry after an error status
      this.#retry = setTimeout(() => {
        this.#close();
        this.listen(true);
      }, RETRY_MS);
      this.#onBreak();
    };
  }

  #close() {
    clearTimeout(this.#retry);
    this.#source?.close();
    this.#source = null;
  }
}
