/** The binary format of WebAssembly, as far as module.ts needs it. It reads only modules that a browser has validated. */

import { type Bytes, textOf } from "./frames";

/** Says what the module has that the wasm engine does not offer. */
export class Unsupported extends Error {}

const REFERENCE_TO = [0x63, 0x64];
const MEMORY_GROW = 0x40;

/** LEB128. With `isSigned`, of a number that is not negative. */
export function leb(number: number, isSigned = false): number[] {
  const low = number % 128;
  const high = Math.floor(number / 128);
  return high || (isSigned && low >= 64) ? [low | 128, ...leb(high, isSigned)] : [low];
}

export class Reader {
  at = 0;

  constructor(readonly bytes: Bytes) {}

  get isSpent(): boolean {
    return this.at >= this.bytes.length;
  }

  byte(): number {
    if (this.isSpent) throw new Unsupported("it is cut short");
    return this.bytes[this.at++];
  }

  number(): number {
    for (let number = 0, scale = 1; ; scale *= 128) {
      const byte = this.byte();
      number += (byte & 127) * scale;
      if (byte < 128) return number;
    }
  }

  sized(): Bytes {
    const length = this.number();
    return this.bytes.subarray(this.at, (this.at += length));
  }

  name(): string {
    return textOf(this.sized());
  }

  list<Item>(read: () => Item): Item[] {
    return Array.from({ length: this.isSpent ? 0 : this.number() }, read);
  }

  /** A value's type, or a block's. The index of a block's type can equal a reference's code, but has two bytes then. */
  type(): number {
    const isReference = REFERENCE_TO.includes(this.bytes[this.at]);
    const type = this.number();
    if (isReference) this.number();
    return type;
  }

  limits(): [least: number, most: number] {
    const flags = this.byte();
    if (flags > 1) throw new Unsupported("it has a memory or a table that is shared, or has 64-bit addresses");
    return [this.number(), flags ? this.number() : Infinity];
  }
}

const within = (code: number, least: number, most: number): boolean => code >= least && code <= most;

/** How many numbers follow each instruction that is followed by nothing else. */
const NUMBERS = new Int8Array(256).fill(-1);
for (const code of [0x00, 0x01, 0x05, 0x0b, 0x0f, 0x1a, 0x1b, 0xd1, 0xd4]) NUMBERS[code] = 0;
for (const code of [0x0c, 0x0d, 0x10, 0x12, 0x14, 0x15, 0xd0, 0xd2, 0xd5, 0xd6]) NUMBERS[code] = 1;
NUMBERS.fill(1, 0x20, 0x27).fill(1, 0x3f, 0x43).fill(0, 0x45, 0xc5);
NUMBERS[0x11] = NUMBERS[0x13] = 2;
/** The same after the prefix 0xfc, which has conversions and bulk operations. */
const BULK_NUMBERS = [0, 0, 0, 0, 0, 0, 0, 0, 2, 1, 2, 1, 2, 1, 2, 1, 1, 1];

function skipNumbers(code: Reader, count: number): void {
  while (count-- > 0) while (code.byte() > 127);
}

/** One bit of the alignment says that a memory's index follows it. */
const skipAddress = (code: Reader): void => skipNumbers(code, code.number() & 64 ? 2 : 1);

function skipVector(code: Reader): void {
  const operation = code.number();
  if (operation <= 11 || within(operation, 84, 93)) skipAddress(code);
  if (within(operation, 12, 13)) code.at += 16;
  if (within(operation, 21, 34) || within(operation, 84, 91)) code.at += 1;
}

function skipOperands(code: Reader, operation: number): void {
  if (NUMBERS[operation] >= 0) skipNumbers(code, NUMBERS[operation]);
  else if (within(operation, 0x28, 0x3e)) skipAddress(code);
  else if (within(operation, 0x02, 0x04)) code.type();
  else if (within(operation, 0x43, 0x44)) code.at += operation === 0x43 ? 4 : 8;
  else if (operation === 0x0e) skipNumbers(code, code.number() + 1);
  else if (operation === 0x1c) code.list(() => code.type());
  else if (operation === 0xfc) skipNumbers(code, BULK_NUMBERS[code.number()] ?? 0);
  else if (operation === 0xfd) skipVector(code);
  else throw new Unsupported("it uses exceptions, threads or garbage collection");
}

/** The pieces of a function's body, with `replacement` for each memory.grow. */
export function replaceGrowth(body: Bytes, replacement: number[]): ArrayLike<number>[] {
  const code = new Reader(body);
  const pieces: ArrayLike<number>[] = [];
  let copied = 0;
  code.list(() => [code.number(), code.type()]);
  while (!code.isSpent) {
    const start = code.at;
    const operation = code.byte();
    skipOperands(code, operation);
    if (operation !== MEMORY_GROW) continue;
    pieces.push(body.subarray(copied, start), replacement);
    copied = code.at;
  }
  return [...pieces, body.subarray(copied)];
}
