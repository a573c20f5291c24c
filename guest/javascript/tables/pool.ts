/** A list without repeats. */
export class Pool<Item> {
  readonly items: Item[] = [];
  readonly #indexes = new Map<string, number>();

  indexOf(item: Item): number {
    const text = JSON.stringify(item);
    if (!this.#indexes.has(text)) this.#indexes.set(text, this.items.push(item) - 1);
    return this.#indexes.get(text) as number;
  }
}
