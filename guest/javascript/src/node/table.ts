/** The text of `console.table`. */
import { inspect } from "#util";

const VALUES = "Values";

const WIDE =
  /[\p{Emoji_Presentation}\u1100-\u115f\u2e80-\u303e\u3041-\ua4cf\uac00-\ud7a3\uf900-\ufaff\ufe30-\ufe6f\uff01-\uff60\uffe0-\uffe6\u{20000}-\u{3fffd}]/u;

/** In a terminal's columns. */
function widthOf(text: string): number {
  if (!/[^ -~]/.test(text)) return text.length;
  const shown = Array.from(text.normalize().replace(/[\p{Cc}\p{Cf}\p{Me}\p{Mn}]/gu, ""));
  return shown.length + shown.filter((character) => WIDE.test(character)).length;
}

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
  const names = wanted ?? rows.flatMap(([, row]) => (isRecord(row) ? Object.keys(row) : []));
  // As the keys of an object, which puts whole numbers first.
  const columns = Object.keys(Object.fromEntries(names.map((name) => [name, true])));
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
  const widths = rows[0].map((_, i) => rows.reduce((most, row) => Math.max(most, widthOf(row[i])), 0));
  const rule = (ends: string): string => ends[0] + widths.map((width) => "─".repeat(width + 2)).join(ends[1]) + ends[2];
  const [header, ...body] = rows.map(
    (row) => `│ ${row.map((text, i) => text + " ".repeat(widths[i] - widthOf(text))).join(" │ ")} │`,
  );
  return [rule("┌┬┐"), header, rule("├┼┤"), ...body, rule("└┴┘")].join("\n");
}
