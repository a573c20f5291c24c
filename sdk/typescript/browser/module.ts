/**
 * Fits a module to a sandbox. A browser lets a module's own memory and tables grow as far as the module says, so:
 * its memory becomes an import, which is made with the run's cap; its tables get the wasm engine's cap; and a growth
 * that the cap refuses stops it, as it does there. What could allocate anywhere else is refused.
 */

import { leb, Reader, replaceGrowth, Unsupported } from "./binary";
import { type Bytes, bytesOf, join } from "./frames";

export const PAGE_SIZE = 65536;
export const MOST_PAGES = 65536;
/** A global that the fitted module exports, which is 1 once a growth has been refused. */
export const REFUSED = "cloche:refused";

const MAX_TABLES = 4;
const MAX_TABLE_ELEMENTS = 250000;
const HEADER_SIZE = 8;

enum Section {
  Type = 1,
  Import,
  Function,
  Table,
  Memory,
  Global,
  Export,
  Start,
  Element,
  Code,
  Data,
  DataCount,
  Tag,
}
const ORDER: Section[] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 10, 11];

/** Types as src/engine/wasm/worker/wasi.h spells them: "i" and "I", then "f" and "F" for floats, and "?" for others. */
export interface Signature {
  parameters: string;
  results: string;
}

export interface Fitted {
  bytes: Bytes;
  /** What its memory starts with, and the most that it allows itself. */
  pages: [least: number, most: number];
  imports: { from: string; name: string; signature: Signature }[];
  exports: Map<string, Signature>;
}

const sized = (bytes: ArrayLike<number>): Bytes => join([leb(bytes.length), bytes]);

class Sections {
  readonly #bodies = new Map<Section, Bytes>();

  constructor(readonly original: Bytes) {
    for (const reader = new Reader(original.subarray(HEADER_SIZE)); !reader.isSpent;) {
      this.#bodies.set(reader.byte(), reader.sized());
    }
  }

  read<Item>(section: Section, read: (reader: Reader) => Item): Item[] {
    const reader = new Reader(this.#bodies.get(section) ?? new Uint8Array());
    return reader.list(() => read(reader));
  }

  replace(section: Section, items: ArrayLike<number>[]): void {
    this.#bodies.set(section, join([leb(items.length), ...items]));
  }

  /** Returns how many items came before it. */
  append(section: Section, ...item: ArrayLike<number>[]): number {
    const reader = new Reader(this.#bodies.get(section) ?? Uint8Array.of(0));
    const count = reader.number();
    this.#bodies.set(section, join([leb(count + 1), reader.bytes.subarray(reader.at), ...item]));
    return count;
  }

  write(): Bytes {
    const parts = ORDER.flatMap((section) => {
      const body = this.#bodies.get(section);
      return body ? [[section], sized(body)] : [];
    });
    return join([this.original.subarray(0, HEADER_SIZE), ...parts]);
  }
}

function readSignature(reader: Reader): Signature {
  if (reader.byte() !== 0x60) throw new Unsupported("it uses garbage collection");
  const letters = (): string => reader.list(() => "iIfF"[0x7f - reader.type()] ?? "?").join("");
  return { parameters: letters(), results: letters() };
}

function capTable(reader: Reader): Bytes {
  const start = reader.at;
  if (reader.type() === 0x40) throw new Unsupported("it has a table with an initial value");
  const type = reader.bytes.subarray(start, reader.at);
  const [least, most] = reader.limits();
  if (least > MAX_TABLE_ELEMENTS) throw new Unsupported(`it has a table of more than ${MAX_TABLE_ELEMENTS} elements`);
  return join([type, [1], leb(least), leb(Math.min(most, MAX_TABLE_ELEMENTS))]);
}

/** As memory.grow, but for a refusal that is not by the module's own limit. */
function guardedGrowth(global: number, mostPages: number): number[] {
  return [
    [0x01, 0x01, 0x7f], // (local $before i32)
    [0x20, 0x00, 0x40, 0x00, 0x22, 0x01], // (local.tee $before (memory.grow (local.get $pages)))
    [0x41, 0x7f, 0x46], // is -1
    [0x20, 0x00, 0x41, ...leb(mostPages, true), 0x3f, 0x00, 0x6b, 0x4d], // $pages <= most - memory.size
    [0x71, 0x04, 0x40], // if both
    [0x41, 0x01, 0x24, ...leb(global), 0x00, 0x0b], // set the global, and trap
    [0x20, 0x01, 0x0b], // $before
  ].flat();
}

/** `module` must be valid. */
export function fit(module: Bytes): Fitted {
  const sections = new Sections(module);
  const types = sections.read(Section.Type, readSignature);
  const imports = sections.read(Section.Import, (reader) => {
    const [from, name] = [reader.name(), reader.name()];
    if (reader.byte() !== 0) throw new Unsupported(`it imports ${name}, which is not a function`);
    return { from, name, signature: types[reader.number()] };
  });
  const functions = imports.map(({ signature }) => signature);
  for (const type of sections.read(Section.Function, (reader) => reader.number())) functions.push(types[type]);
  const exports = new Map<string, Signature>();
  sections.read(Section.Export, (reader) => {
    const [name, kind, index] = [reader.name(), reader.byte(), reader.number()];
    if (kind === 0) exports.set(name, functions[index]);
  });

  const tables = sections.read(Section.Table, capTable);
  const memories = sections.read(Section.Memory, (reader) => reader.limits());
  if (tables.length > MAX_TABLES) throw new Unsupported(`it has more than ${MAX_TABLES} tables`);
  if (memories.length > 1) throw new Unsupported("it has more than one memory");
  sections.read(Section.Tag, () => {
    throw new Unsupported("it uses exceptions");
  });
  const [least, most] = memories[0] ?? [0, 0];
  const pages: Fitted["pages"] = [least, Math.min(most, MOST_PAGES)];

  const callGuard = [0x10, ...leb(functions.length)];
  const bodies = sections.read(Section.Code, (reader) => sized(join(replaceGrowth(reader.sized(), callGuard))));
  const global = sections.append(Section.Global, [0x7f, 0x01, 0x41, 0x00, 0x0b]);
  sections.append(Section.Export, sized(bytesOf(REFUSED)), [0x03], leb(global));
  sections.append(Section.Function, leb(sections.append(Section.Type, [0x60, 0x01, 0x7f, 0x01, 0x7f])));
  sections.replace(Section.Code, [...bodies, sized(guardedGrowth(global, pages[1]))]);
  sections.replace(Section.Table, tables);
  sections.replace(Section.Memory, []);
  sections.append(Section.Import, sized(bytesOf("cloche")), sized(bytesOf("memory")), [0x02, 0x00], leb(least));
  return { bytes: sections.write(), pages, imports, exports };
}

/** For the compiler, which must make its own memory. */
export function capMemory(module: Bytes, mostPages: number): Bytes {
  const sections = new Sections(module);
  const cap = (reader: Reader): number[] => [1, ...leb(reader.limits()[0]), ...leb(mostPages)];
  sections.replace(Section.Memory, sections.read(Section.Memory, cap));
  return sections.write();
}
