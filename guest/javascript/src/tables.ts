/** Reads the tables that tables/main.ts writes, each when it is first needed. */
import { host } from "./host";

const PATH = "/usr/lib/cloche/tables";

function readAt(offset: number, length: number): Uint8Array<ArrayBuffer> {
  const bytes = new Uint8Array(length);
  const fd = host.open(PATH, "r");
  const count = fd < 0 ? fd : host.read(fd, bytes, offset);
  host.close(fd);
  if (count !== length) throw new Error(`cannot read ${PATH}: close some files, and mount nothing over it`);
  return bytes;
}

const start = 4 + new Uint32Array(readAt(0, 4).buffer)[0];
const index = JSON.parse(host.decodeUtf8(readAt(4, start - 4))) as Record<string, [number, number]>;
const loaded = new Map<string, unknown>();

export function readTable<Table>(name: string): Table | undefined {
  if (!loaded.has(name) && Object.hasOwn(index, name))
    loaded.set(name, JSON.parse(host.decodeUtf8(readAt(start + index[name][0], index[name][1]))));
  return loaded.get(name) as Table | undefined;
}
