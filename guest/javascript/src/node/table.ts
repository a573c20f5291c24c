/** The text of `console.table`. */
import { inspect } from "#util";

const VALUES = "Values";

const isRecord = (value: unknown): value is Record<string, unknown> => typeof value === "object" && value !== null;

function cell(value: unknown): string {
  const isWide = isRecord(value) && !Array.isArray(value) && Object.keys(value).length > 2;
  return inspect(value, { depth: isWide ? -1 : 0, maxArrayLength: 3, breakLength: Infinity });
}

function grid(data: object, wanted?: string[]): string[][] {
  if (data instanceof Map) {
    return [
      ["(iteration index)", "Key", VALUES],
      ...[...data].map(([key, value], i) => [`${i}`, cell(key), cell(value)]),
    ];
  }
  if (data instanceof Set)
    return [["(iteration index)", VALUES], ...[...data].map((value, i) => [`${i}`, cell(value)])];

  const rows: [string, unknown][] = Object.entries(data);
  const columns = wanted ?? [...new Set(rows.flatMap(([, row]) => (isRecord(row) ? Object.keys(row) : [])))];
  const hasValues = !wanted && rows.some(([, row]) => !isRecord(row));
  const body = rows.map(([index, row]) => [
    index,
    ...columns.map((column) => (isRecord(row) && Object.hasOwn(row, column) ? cell(row[column]) : "")),
    ...(hasValues ? [isRecord(row) ? "" : cell(row)] : []),
  ]);
  return [["(index)", ...columns, ...(hasValues ? [VALUES] : [])], ...body];
}

export function table(data: object, wanted?: string[]): string {
  const rows = grid(data, wanted);
  const widths = rows[0].map((_, i) => rows.reduce((most, row) => Math.max(most, row[i].length), 0));
  const rule = (ends: string): string => ends[0] + widths.map((width) => "─".repeat(width + 2)).join(ends[1]) + ends[2];
  const [header, ...body] = rows.map((row) => `│ ${row.map((text, i) => text.padEnd(widths[i])).join(" │ ")} │`);
  return [rule("┌┬┐"), header, rule("├┼┤"), ...body, rule("└┴┘")].join("\n");
}
