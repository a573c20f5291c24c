/** Frames and their fields, as src/wire/frame.h has them. */

export type Bytes = Uint8Array<ArrayBuffer>;
export type Field = number | string | Uint8Array;

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

export const textOf = (bytes: Uint8Array): string => decoder.decode(bytes);
export const bytesOf = (text: string): Bytes => encoder.encode(text);

export function join(parts: readonly ArrayLike<number>[]): Bytes {
  const whole = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  let at = 0;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole;
}

export function writeFields(...fields: Field[]): Bytes {
  return join(
    fields.flatMap((field) => {
      if (typeof field === "number") return [new Uint8Array(BigUint64Array.of(BigInt(field)).buffer)];
      const bytes = typeof field === "string" ? bytesOf(field) : field;
      return [new Uint8Array(Uint32Array.of(bytes.length).buffer), bytes];
    }),
  );
}

/** Reads what Cloche's own code wrote. A guest's frames are read in C. */
export class Fields {
  constructor(public rest: Bytes) {}

  #take(length: number): Bytes {
    if (length > this.rest.length) throw new RangeError("a field is cut short");
    const taken = this.rest.subarray(0, length);
    this.rest = this.rest.subarray(length);
    return taken;
  }

  #integer(size: number): number {
    return this.#take(size).reduceRight((number, byte) => number * 256 + byte, 0);
  }

  number(): number {
    return this.#integer(8);
  }

  bytes(): Bytes {
    return this.#take(this.#integer(4));
  }

  text(): string {
    return textOf(this.bytes());
  }

  frame(): [type: number, payload: Fields] {
    const length = this.#integer(4);
    return [this.#integer(4), new Fields(this.#take(length))];
  }
}
