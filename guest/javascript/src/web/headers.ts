/** `Headers`. */

export type HeadersInit = Iterable<[string, unknown]> | Record<string, unknown>;

export class Headers {
  #entries: [string, string][] = [];

  constructor(init: HeadersInit = []) {
    const entries = Symbol.iterator in init ? init : Object.entries(init);
    for (const [name, value] of entries) this.append(name, value);
  }

  append(name: string, value: unknown): void {
    const text = String(value).trim();
    if (!/^[\w!#$%&'*+.^`|~-]+$/.test(name) || /[\r\n\0]/.test(text))
      throw new TypeError(`"${name}" is not a valid header`);
    this.#entries.push([name.toLowerCase(), text]);
  }

  delete(name: string): void {
    this.#entries = this.#entries.filter(([other]) => other !== name.toLowerCase());
  }

  set(name: string, value: unknown): void {
    this.delete(name);
    this.append(name, value);
  }

  #all(name: string): string[] {
    return this.#entries.filter(([other]) => other === name.toLowerCase()).map(([, value]) => value);
  }

  has(name: string): boolean {
    return this.#all(name).length > 0;
  }

  get(name: string): string | null {
    return this.has(name) ? this.#all(name).join(", ") : null;
  }

  getSetCookie(): string[] {
    return this.#all("set-cookie");
  }

  entries(): ArrayIterator<[string, string]> {
    const names = [...new Set(this.#entries.map(([name]) => name))].sort();
    return names.map((name): [string, string] => [name, this.#all(name).join(", ")]).values();
  }

  keys(): Iterable<string> {
    return this.entries().map(([name]) => name);
  }

  values(): Iterable<string> {
    return this.entries().map(([, value]) => value);
  }

  forEach(visit: (value: string, name: string, headers: Headers) => void): void {
    for (const [name, value] of this) visit(value, name, this);
  }

  [Symbol.iterator](): ArrayIterator<[string, string]> {
    return this.entries();
  }

  [Symbol.for("nodejs.util.inspect.custom")](
    _depth: number,
    options: object,
    inspect: (value: unknown, options: object) => string,
  ): string {
    return `Headers ${inspect(this.toJSON(), options)}`;
  }

  toJSON(): Record<string, string> {
    return Object.fromEntries(this);
  }
}
