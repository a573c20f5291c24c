/** How Node lays out a date for each set of options, found by formatting known moments. */
import {
  type DateOptions,
  type DateTable,
  type DateToken,
  DEFAULT_LOCALE,
  FIRST_TOKEN,
  keyOf,
} from "../src/table_types";
import { Pool } from "./pool";

const DIGITS = [undefined, "numeric", "2-digit"];
const WIDTHS = ["narrow", "short", "long"];
const STYLES = [undefined, "short", "medium", "long", "full"];
const CYCLES = [{}, { hour12: true }, { hour12: false }, { hourCycle: "h12" }, { hourCycle: "h23" }];

/** Each number in it has one digit, so padding shows. */
const MOMENT = Date.UTC(2021, 1, 3, 4, 5, 6, 789);
const HOURS = Array.from({ length: 24 }, (_, hour) => Date.UTC(2021, 1, 3, hour));
/** The moments that show each name of a field, in order. */
const NAMED: Record<string, number[] | undefined> = {
  month: Array.from({ length: 12 }, (_, month) => Date.UTC(2021, month, 3)),
  weekday: Array.from({ length: 7 }, (_, day) => Date.UTC(2021, 0, 3 + day)),
  hour: HOURS,
  dayPeriod: HOURS,
};

function product(...choices: DateOptions[][]): DateOptions[] {
  return choices.reduce((all, next) => all.flatMap((first) => next.map((second) => ({ ...first, ...second }))), [{}]);
}

const each = (field: string, values: DateOptions[string][]): DateOptions[] =>
  values.map((value) => ({ [field]: value }));

const WEEKDAYS = each("weekday", WIDTHS);
const DAYS = product(each("year", DIGITS), each("month", [...DIGITS, ...WIDTHS]), each("day", DIGITS)).slice(1);
const DATES = product([{}, ...WEEKDAYS], DAYS);
const MINUTES = product(each("minute", DIGITS), each("second", DIGITS));
const CLOCKS = product(each("hour", DIGITS.slice(1)), MINUTES, CYCLES);
const ZONES = each("timeZoneName", ["short", "long", "shortOffset", "longOffset"]);

function optionsFor(locale: string): DateOptions[] {
  const times = [...CLOCKS, ...MINUTES.slice(1)];
  const withSeconds = times.filter((time) => time.second && time.minute);
  const common = [
    ...DATES,
    ...WEEKDAYS,
    ...times,
    ...product(
      WEEKDAYS.slice(1),
      CLOCKS.filter((time) => time.minute),
    ),
    ...product(withSeconds, [{ fractionalSecondDigits: 3 }]),
    ...product(CLOCKS, ZONES.slice(0, 1)),
    ...each("dateStyle", STYLES.slice(1)),
    ...product(each("dateStyle", STYLES), each("timeStyle", STYLES.slice(1)), CYCLES),
  ];
  if (locale !== DEFAULT_LOCALE) return common;
  return [
    ...common,
    ...product([...CLOCKS, ...DATES], ZONES),
    ...product(WEEKDAYS.slice(1), CLOCKS, ZONES.slice(0, 2)),
    ...product(withSeconds, each("fractionalSecondDigits", [1, 2, 3]), [{}, ZONES[0]]),
  ];
}

function patternOf(locale: string, options: DateOptions, names: Pool<string[]>): DateToken[] {
  const format = new Intl.DateTimeFormat(locale, { ...options, timeZone: "UTC" });
  const shown = new Map<number[], Intl.DateTimeFormatPart[][]>();
  const tokens = format.formatToParts(MOMENT).map(({ type, value }, index): DateToken => {
    const moments = NAMED[type];
    if (!moments) return [type, value];
    if (!shown.has(moments))
      shown.set(
        moments,
        moments.map((moment) => format.formatToParts(moment)),
      );
    return [type, names.indexOf(shown.get(moments)?.map((parts) => parts[index].value) ?? [])];
  });
  const general = ["locale", "calendar", "numberingSystem", "timeZone"];
  const resolved = Object.entries(format.resolvedOptions()).filter(([name]) => !general.includes(name));
  return [...tokens, ...resolved.map(([name, value]): DateToken => [`=${name}`, value as string])];
}

/** Undefined unless the time of day is in it just as it is alone. */
function withoutTime(whole: DateToken[], time: DateToken[]): DateToken[] | undefined {
  const shown = time.filter(([type]) => type[0] !== "=");
  const tokens = whole.filter(([type]) => type[0] !== "=" || !time.some(([other]) => other === type));
  const at = tokens.findIndex((_, start) => tokens.slice(start, start + shown.length).join() === shown.join());
  return at < 0 ? undefined : [...tokens.slice(0, at), ["time", ""], ...tokens.slice(at + shown.length)];
}

export function dateTable(locale: string): DateTable {
  const [names, tokens] = [new Pool<string[]>(), new Pool<DateToken>()];
  const lines = new Map<string, string>();
  function add(key: string, pattern: DateToken[] | undefined): void {
    if (pattern)
      lines.set(key, `${key} ${String.fromCharCode(...pattern.map((token) => FIRST_TOKEN + tokens.indexOf(token)))}`);
  }
  for (const options of optionsFor(locale))
    if (!lines.has(keyOf(options))) add(keyOf(options), patternOf(locale, options, names));
  const clock = { hour: "numeric", minute: "2-digit", hourCycle: "h23" };
  const time = patternOf(locale, clock, names);
  for (const date of DATES) add(`+${keyOf(date)}`, withoutTime(patternOf(locale, { ...date, ...clock }, names), time));
  const widensSpaces = !new Intl.DateTimeFormat("en-US", { timeStyle: "short" }).format(MOMENT).includes("\u202f");
  return { patterns: `\n${[...lines.values()].join("\n")}\n`, tokens: tokens.items, names: names.items, widensSpaces };
}
