/** A first-in, first-out queue. Unlike an array's, its `shift` stays fast however long it grows. */
export class Queue<T> {
  readonly #items = new Map<number, T>();
  #head = 0;

  get size(): number {
    return this.#items.size;
  }

  push(item: T): void {
    this.#items.set(this.#head + this.size, item);
  }

  shift(): T | undefined {
    const item = this.#items.get(this.#head);
    if (this.#items.delete(this.#head)) this.#head += 1;
    return item;
  }

  /** Remove and return the oldest items. */
  take(limit = this.size): T[] {
    return Array.from({ length: Math.min(limit, this.size) }, () => this.shift() as T);
  }
}
