/** The tables that tables/ draws from Node as the guest is built, and that tables.ts reads. */

export const DEFAULT_LOCALE = "en-US";
/** A language alone means the first of its locales. */
export const LOCALES =
  "en-US en-GB en-CA en-AU en-IN de-DE fr-FR es-ES it-IT pt-BR nl-NL sv-SE ru-RU ja-JP zh-CN ko-KR".split(" ");

export type Part = [type: string, value: string];

/**
 * A field that has names gives the index of their list, and any other how a known moment showed it. A type that starts
 * with "=" is no field, but what `resolvedOptions` says of that option.
 */
export type DateToken = [type: string, value: string | number | boolean];

export const FIRST_TOKEN = 48;

export interface DateTable {
  /**
   * It is searched, since a run needs too few to parse them all. Each line has the key of some options, a space, and a
   * character for each token, counted from FIRST_TOKEN. After a "+", the token "time" stands for any time of day.
   */
  patterns: string;
  tokens: DateToken[];
  names: string[][];
  /** Whether `format` gives an ordinary space where `formatToParts` gives a narrow one. */
  widensSpaces: boolean;
}

export const DATE_FIELDS = ["weekday", "year", "month", "day"];
export const TIME_FIELDS = [
  "hour",
  "minute",
  "second",
  "fractionalSecondDigits",
  "timeZoneName",
  "hour12",
  "hourCycle",
];
export const STYLE_FIELDS = ["dateStyle", "timeStyle"];

export type DateOptions = Record<string, string | number | boolean | undefined>;

/** Each value is cut to as much as tells it from the others. */
export function keyOf(options: DateOptions): string {
  const codes = [...DATE_FIELDS, ...TIME_FIELDS, ...STYLE_FIELDS].map((field) =>
    String(options[field] ?? "-").replace(/^(na|.).*?(O|\d\d|$).*/, "$1$2"),
  );
  return codes.join("").replace(/-+$/, "");
}

export interface NumberForm {
  /** Without a sign, with a minus and with a plus; then the same for exactly 1. The part "number" is the digits. */
  templates: Part[][];
  group: string;
  decimal: string;
  /** The size of each group but the last, and how many digits a number needs to be grouped at all. */
  groupSize: number;
  groupedFrom: number;
}

export interface NumberTable {
  forms: NumberForm[];
  /** By style: a form, and for a currency its usual fraction digits and what stands for it. */
  styles: Record<string, [form: number, digits?: number, symbol?: string] | undefined>;
  nan: string;
  /** Whether a compact amount of money has its currency's fraction digits by default. */
  hasCompactCents: boolean;
}

export const enum ZoneStyle {
  /** As in a date's `toString`. */
  Plain,
  Short,
  Long,
}

export interface ZoneTable {
  id: string;
  /** The last year that is listed, or 0 if the last offset holds for ever. */
  lastYear: number;
  /** In seconds. The first offset, and for each change the time since the one before, or 1970, and its offset. */
  changes: number[];
  /** From a time in seconds, the names of an offset in minutes, by ZoneStyle. */
  names: [from: number, offset: number, names: string[]][];
}

/** The weights of a character at each level. One whose lower levels are not known has only the first. */
export type Weights = [primary: string, secondary?: string, tertiary?: string];
/** There is a table for each block of 256 code points. */
export type CollationTable = Record<string, Weights | undefined>;

/** By type and style: what comes between two items, between the first two of more, and before the last of more. */
export type ListTable = Record<string, string[] | undefined>;
/** By unit and style: the past and the future, the same for exactly 1, and the words for some numbers. */
export type RelativeTable = Record<
  string,
  [templates: string[], words: Record<string, string | undefined>] | undefined
>;

export interface Surface {
  modules: string[];
  /** By the name of an object of Node's: each member, and its `typeof`. */
  members: Record<string, Record<string, string>>;
}
