/** `Intl.DateTimeFormat`, and the `toLocale` functions of dates. */
import { gap } from "../gaps";
import {
  DATE_FIELDS,
  type DateOptions,
  type DateTable,
  type DateToken,
  FIRST_TOKEN,
  keyOf,
  type Part,
  STYLE_FIELDS,
  TIME_FIELDS,
  ZoneStyle,
} from "../table_types";
import { readTable } from "../tables";
import {
  choice,
  count,
  joinParts,
  type Locale,
  localeOf,
  namedParts,
  onlyInDefaultLocale,
  type Options,
  optionsOf,
} from "./options";
import { localZone, nameAt, offsetAt, type Zone, zoneNamed } from "./zones";

/** What a function is for. It shows that if the options ask for none of it. */
export type Purpose = "date" | "time" | "both" | "any";

const DIGITS = ["numeric", "2-digit"];
const WIDTHS = ["narrow", "short", "long"];
const STYLES = ["short", "medium", "long", "full"];
const CHOICES = Object.entries({
  weekday: WIDTHS,
  year: DIGITS,
  month: [...DIGITS, ...WIDTHS],
  day: DIGITS,
  hour: DIGITS,
  minute: DIGITS,
  second: DIGITS,
  timeZoneName: ["short", "long", "shortOffset", "longOffset"],
  hourCycle: ["h12", "h23"],
  dateStyle: STYLES,
  timeStyle: STYLES,
  era: [],
  dayPeriod: [],
  calendar: ["gregory"],
  numberingSystem: ["latn"],
  formatMatcher: ["best fit"],
});
const RESOLVED_ORDER = ["hourCycle", "hour12", ...DATE_FIELDS, ...TIME_FIELDS, ...STYLE_FIELDS];

const isShown = ([type]: DateToken): boolean => type[0] !== "=";

function addDefaults(fields: DateOptions, purpose: Purpose): void {
  const hasDate = DATE_FIELDS.some((name) => fields[name]);
  const hasTime = fields.hour ?? fields.minute ?? fields.second ?? fields.fractionalSecondDigits;
  if (purpose === "date" ? hasDate : purpose === "time" ? hasTime : hasDate || hasTime) return;
  if (purpose !== "time") fields.year = fields.month = fields.day = "numeric";
  if (purpose === "time" || purpose === "both") fields.hour = fields.minute = fields.second = "numeric";
}

function fieldsOf(options: Options, purpose: Purpose): DateOptions {
  const fields: DateOptions = {};
  for (const [name, values] of CHOICES) if (options[name] !== undefined) fields[name] = choice(options, name, values);
  fields.fractionalSecondDigits = count(options, "fractionalSecondDigits", 1, 3);
  if (options.hour12 !== undefined) [fields.hour12, fields.hourCycle] = [Boolean(options.hour12), undefined];
  if (purpose === "date" && fields.timeStyle) throw new TypeError("Invalid option : timeStyle");
  if (purpose === "time" && fields.dateStyle) throw new TypeError("Invalid option : dateStyle");
  if (!fields.dateStyle && !fields.timeStyle) addDefaults(fields, purpose);
  if (!fields.hour && !fields.timeStyle) fields.hour12 = fields.hourCycle = undefined;
  return fields;
}

function lookUp({ patterns, tokens }: DateTable, key: string): DateToken[] | undefined {
  const at = patterns.indexOf(`\n${key} `);
  if (at < 0) return undefined;
  const codes = patterns.slice(at + key.length + 2, patterns.indexOf("\n", at + 1));
  return Array.from(codes, (code) => tokens[code.charCodeAt(0) - FIRST_TOKEN]);
}

function findPattern(table: DateTable, fields: DateOptions): DateToken[] | undefined {
  const only = (names: string[]): string => keyOf(Object.fromEntries(names.map((name) => [name, fields[name]])));
  const whole = lookUp(table, keyOf(fields));
  if (whole || !fields.hour || (fields.second && !fields.minute) || fields.dateStyle || fields.timeStyle) return whole;
  const [date, time] = [lookUp(table, `+${only(DATE_FIELDS)}`), lookUp(table, only(TIME_FIELDS))];
  if (!date || !time) return undefined;
  const tokens = date.flatMap((token) => (token[0] === "time" ? time.filter(isShown) : [token]));
  return [...joinLiterals(tokens), ...time.filter((token) => !isShown(token))];
}

const patterns = new Map<string, DateToken[]>();

function patternOf(locale: Locale, table: DateTable, fields: DateOptions): DateToken[] {
  const key = locale.data + JSON.stringify(fields);
  const pattern = patterns.get(key) ?? findPattern(table, fields);
  if (!pattern) throw gap(`format for dates in the locale ${locale.tag} with ${JSON.stringify(fields)}`);
  patterns.set(key, pattern);
  return pattern;
}

function joinLiterals(tokens: DateToken[]): DateToken[] {
  const joined: DateToken[] = [];
  for (const [type, value] of tokens) {
    const last = joined.at(-1);
    if (type === "literal" && last?.[0] === type) last[1] = `${last[1]}${value}`;
    else joined.push([type, value]);
  }
  return joined;
}

const padded = (value: number, width: number): string => String(value).padStart(width, "0");

function offsetName(offset: number, isLong: boolean): string {
  const size = Math.abs(offset) / 1000;
  const [hours, minutes, seconds] = [Math.floor(size / 3600), Math.floor(size / 60) % 60, size % 60];
  const rest =
    (isLong || minutes || seconds ? `:${padded(minutes, 2)}` : "") + (seconds ? `:${padded(seconds, 2)}` : "");
  return `GMT${offset < 0 ? "-" : "+"}${padded(hours, isLong ? 2 : 1)}${rest}`;
}

export class DateFormatter {
  readonly #locale: Locale;
  readonly #zone: Zone;
  readonly #table: DateTable;
  readonly #pattern: DateToken[];
  readonly #zoneStyle: string;

  constructor(locales: unknown, given: unknown, purpose: Purpose) {
    const locale = (this.#locale = localeOf(locales));
    const options = optionsOf(given);
    this.#zone = options.timeZone === undefined ? localZone() : zoneNamed(`${options.timeZone as string}`);
    this.#table = readTable(`date/${locale.data}`) as DateTable;
    const fields = fieldsOf(options, purpose);
    this.#pattern = patternOf(locale, this.#table, fields);
    this.#zoneStyle = String(fields.timeZoneName ?? (fields.timeStyle === "full" ? "long" : "short"));
  }

  /** `sample` is what the pattern calls UTC. */
  #zoneName(time: number, offset: number, sample: string): string {
    const style = this.#zoneStyle;
    if (this.#zone.id === "UTC" || (style.endsWith("Offset") && offset === 0)) return sample;
    onlyInDefaultLocale(this.#locale, "names for time zones");
    if (style.endsWith("Offset")) return offsetName(offset, style === "longOffset");
    return nameAt(this.#zone, time, style === "long" ? ZoneStyle.Long : ZoneStyle.Short);
  }

  parts(time: number): Part[] {
    const offset = offsetAt(this.#zone, time);
    const date = new Date(time + offset);
    const year = date.getUTCFullYear();
    if (!(year > 0)) throw gap(`format for dates in the year ${year}`);
    const numbers: Record<string, number> = {
      weekday: date.getUTCDay(),
      month: date.getUTCMonth(),
      day: date.getUTCDate(),
      hour: date.getUTCHours(),
      dayPeriod: date.getUTCHours(),
      minute: date.getUTCMinutes(),
      second: date.getUTCSeconds(),
    };
    return (this.#pattern.filter(isShown) as [string, string | number][]).map(([type, sample]): Part => {
      if (typeof sample === "number") return [type, this.#table.names[sample][numbers[type]]];
      if (type === "literal") return [type, sample];
      if (type === "year") return [type, sample.length === 2 ? padded(year % 100, 2) : String(year)];
      if (type === "fractionalSecond") return [type, padded(date.getUTCMilliseconds(), 3).slice(0, sample.length)];
      return [
        type,
        type === "timeZoneName" ? this.#zoneName(time, offset, sample) : padded(numbers[type], sample.length),
      ];
    });
  }

  format(time: number): string {
    const text = joinParts(this.parts(time));
    return this.#table.widensSpaces ? text.replaceAll("\u202f", " ") : text;
  }

  resolvedOptions(): object {
    const resolved = Object.fromEntries(this.#pattern);
    const fields = Object.fromEntries(
      RESOLVED_ORDER.filter((name) => `=${name}` in resolved).map((name) => [name, resolved[`=${name}`]]),
    );
    return {
      locale: this.#locale.tag,
      calendar: "gregory",
      numberingSystem: "latn",
      timeZone: this.#zone.id,
      ...fields,
    };
  }
}

function timeOf(value: unknown): number {
  const time = value === undefined ? Date.now() : new Date(Number(value)).getTime();
  if (Number.isNaN(time)) throw new RangeError("Invalid time value");
  return time;
}

export class DateTimeFormat {
  readonly #formatter: DateFormatter;

  constructor(locales?: unknown, options?: unknown) {
    this.#formatter = new DateFormatter(locales, options, "any");
  }

  get format(): (value?: unknown) => string {
    return (value) => this.#formatter.format(timeOf(value));
  }

  formatToParts(value?: unknown): object[] {
    return namedParts(this.#formatter.parts(timeOf(value)));
  }

  resolvedOptions(): object {
    return this.#formatter.resolvedOptions();
  }
}
