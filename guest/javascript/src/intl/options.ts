/** Locales and options. One that cannot be honoured is a gap. */
import { gap } from "../gaps";
import { DEFAULT_LOCALE, LOCALES } from "../table_types";

export interface Locale {
  /** As `resolvedOptions` gives it. */
  tag: string;
  /** The one of LOCALES that it means. */
  data: string;
}

export type Options = Record<string, unknown>;

const WELL_FORMED = /^([a-z]{2,3}|[a-z]{5,8})(-[a-z\d]{1,8})*$/i;

const known = new Map<string, Locale>();
for (const data of LOCALES.toReversed()) {
  for (const tag of [data, data.slice(0, 2)]) known.set(tag.toLowerCase(), { tag, data });
}

let defaultTag = DEFAULT_LOCALE;

export const defaultLocale = (): string => defaultTag;

export function setDefaultLocale(tag: string | undefined): void {
  defaultTag = tag ?? DEFAULT_LOCALE;
}

/** The first that is asked for. No language has a name as long as "default". */
export function requestedTag(locales: unknown): string {
  if (locales === null) throw new TypeError("Cannot convert undefined or null to object");
  const tags = typeof locales === "string" ? [locales] : Array.from((locales ?? []) as string[]);
  if (tags.some((tag) => typeof tag !== "string")) throw gap("locales but those that are named by strings");
  if (!tags.every((tag) => WELL_FORMED.test(tag))) throw new RangeError("Incorrect locale information provided");
  return tags.find((tag) => !/^[a-z]{5,8}$/i.test(tag)) ?? defaultTag;
}

export function localeOf(locales: unknown): Locale {
  const tag = locales === undefined ? defaultTag : requestedTag(locales);
  const locale = known.get(tag.toLowerCase());
  if (!locale) throw gap(`data for the locale ${tag}`);
  return locale;
}

export function onlyInDefaultLocale(locale: Locale, what: string): void {
  if (locale.data !== DEFAULT_LOCALE) throw gap(`${what} in the locale ${locale.tag}`);
}

export function optionsOf(given: unknown): Options {
  if (given === null) throw gap("reading of null as a locale's options");
  const options = Object(given) as Options;
  choice(options, "localeMatcher", ["best fit", "lookup"]);
  return options;
}

/** A value that is not listed may be one that Node knows, or one that it refuses in words of its own. */
export function choice<Value extends string>(options: Options, name: string, values: Value[]): Value | undefined {
  const given = options[name] as Value | undefined;
  if (given === undefined || values.includes(given)) return given;
  throw gap(`support for the option ${name}: ${String(given)}`);
}

export function count(options: Options, name: string, least: number, most: number): number | undefined {
  if (options[name] === undefined) return undefined;
  const value = Number(options[name]);
  // Newer Nodes allow up to 100 fraction digits.
  if (value > most && value <= 100 && name.endsWith("FractionDigits"))
    throw gap(`support for the option ${name}: ${value}`);
  if (!(value >= least && value <= most)) throw new RangeError(`${name} value is out of range.`);
  return Math.floor(value);
}

export const joinParts = (parts: [string, string][]): string => parts.reduce((text, part) => text + part[1], "");
export const namedParts = (parts: [string, string][]): object[] => parts.map(([type, value]) => ({ type, value }));
