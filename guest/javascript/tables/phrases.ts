/** Node's words for lists and for relative times. */
import type { ListTable, RelativeTable } from "../src/table_types";

const STYLES = ["long", "short", "narrow"] as const;

export function listTable(locale: string): ListTable {
  const table: ListTable = {};
  for (const type of ["conjunction", "disjunction", "unit"] as const) {
    for (const style of STYLES) {
      const between = (items: string): string[] =>
        new Intl.ListFormat(locale, { type, style }).format(items).split(/\d/).slice(1, -1);
      table[`${type} ${style}`] = [...between("12"), ...between("123")];
    }
  }
  return table;
}

export function relativeTable(locale: string): RelativeTable {
  const table: RelativeTable = {};
  for (const unit of ["second", "minute", "hour", "day", "week", "month", "quarter", "year"] as const) {
    for (const style of STYLES) {
      const [always, auto] = (["always", "auto"] as const).map(
        (numeric) => new Intl.RelativeTimeFormat(locale, { style, numeric }),
      );
      const templates = [-5, 5, -1, 1].map((count) => always.format(count, unit).replace(/\d/, "#"));
      const words = [-2, -1, 0, 1, 2].map((count) => [count, auto.format(count, unit)] as const);
      table[`${unit} ${style}`] = [templates, Object.fromEntries(words.filter(([, text]) => !/\d/.test(text)))];
    }
  }
  return table;
}
