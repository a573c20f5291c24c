/**
 * Draws the guest's tables from the Node that builds it, and from the pinned time zone database. They go into one file:
 * the 32-bit length of an index, which is JSON of each name's offset and length, and then each table's JSON.
 */
import { writeFileSync } from "node:fs";

import { DEFAULT_LOCALE, LOCALES } from "../src/table_types";
import { collationTables } from "./collation";
import { dateTable } from "./dates";
import { currencyTable, numberTable, unitTable } from "./numbers";
import { listTable, relativeTable } from "./phrases";
import { surface } from "./surface";
import { zoneTables } from "./zones";

function* tables(zoneFolder: string): Generator<[string, unknown]> {
  yield ["surface", surface()];
  for (const locale of LOCALES) {
    yield [`date/${locale}`, dateTable(locale)];
    yield [`number/${locale}`, numberTable(locale)];
    yield [`currency/${locale}`, currencyTable(locale)];
  }
  yield [`unit/${DEFAULT_LOCALE}`, unitTable(DEFAULT_LOCALE)];
  yield [`list/${DEFAULT_LOCALE}`, listTable(DEFAULT_LOCALE)];
  yield [`relative/${DEFAULT_LOCALE}`, relativeTable(DEFAULT_LOCALE)];
  for (const [block, table] of collationTables()) yield [`collation/${block}`, table];
  for (const [name, table] of zoneTables(zoneFolder)) yield [`zone/${name.toLowerCase()}`, table];
}

export function writeTables(output: string, zoneFolder: string): void {
  if (Intl.DateTimeFormat.supportedLocalesOf(LOCALES).length < LOCALES.length)
    throw new Error(`${process.execPath} lacks some locales: build with a Node that has the whole of ICU`);
  const index: Record<string, [number, number]> = {};
  const places = new Map<string, [number, number]>();
  let offset = 0;
  for (const [name, table] of tables(zoneFolder)) {
    const text = JSON.stringify(table);
    index[name] = places.get(text) ?? [offset, Buffer.byteLength(text)];
    if (!places.has(text)) offset += index[name][1];
    places.set(text, index[name]);
  }
  const head = Buffer.from(JSON.stringify(index));
  const length = Buffer.from(Uint32Array.of(head.length).buffer);
  writeFileSync(output, Buffer.concat([length, head, Buffer.from([...places.keys()].join(""))]));
}
