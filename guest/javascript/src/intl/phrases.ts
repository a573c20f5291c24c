/** `Intl.PluralRules`, `Intl.ListFormat` and `Intl.RelativeTimeFormat`, in American English. */
import { gap } from "../gaps";
import { DEFAULT_LOCALE, type ListTable, type RelativeTable } from "../table_types";
import { readTable } from "../tables";
import { NumberFormatter } from "./numbers";
import { choice, joinParts, localeOf, onlyInDefaultLocale, type Options, optionsOf } from "./options";
import { decimalOf, round, type Rounding, roundingOf, spell } from "./rounding";

const STYLES = ["long", "short", "narrow"];

function englishOptions(locales: unknown, options: unknown, name: string): Options {
  onlyInDefaultLocale(localeOf(locales), `Intl.${name}`);
  return optionsOf(options);
}

export class PluralRules {
  readonly #isOrdinal: boolean;
  readonly #rounding: Rounding;

  constructor(locales?: unknown, given?: unknown) {
    const options = englishOptions(locales, given, "PluralRules");
    this.#isOrdinal = choice(options, "type", ["cardinal", "ordinal"]) === "ordinal";
    choice(options, "notation", []);
    this.#rounding = roundingOf(options, [0, 3], false);
  }

  select(given: unknown): string {
    const value = decimalOf(String(Number(given)));
    if (!value) return "other";
    const [whole, fraction] = spell(round(value, this.#rounding), this.#rounding);
    if (!this.#isOrdinal) return Number(whole) === 1 && !fraction ? "one" : "other";
    const last = Number(fraction) || whole.at(-2) === "1" ? 0 : Number(whole.at(-1));
    return ["other", "one", "two", "few"][last] ?? "other";
  }
}

export class ListFormat {
  readonly #joiners: string[];

  constructor(locales?: unknown, given?: unknown) {
    const options = englishOptions(locales, given, "ListFormat");
    const type = choice(options, "type", ["conjunction", "disjunction", "unit"]) ?? "conjunction";
    const table = readTable(`list/${DEFAULT_LOCALE}`) as ListTable;
    this.#joiners = table[`${type} ${choice(options, "style", STYLES) ?? "long"}`] as string[];
  }

  format(list: Iterable<unknown> = []): string {
    const items = [...list];
    if (items.some((item) => typeof item !== "string")) throw gap("format for a list of anything but strings");
    const [pair, middle, last] = this.#joiners;
    return items.length < 3 ? items.join(pair) : [items.slice(0, -1).join(middle), items.at(-1) as string].join(last);
  }
}

export class RelativeTimeFormat {
  readonly #style: string;
  readonly #usesWords: boolean;
  readonly #numbers = new NumberFormatter(DEFAULT_LOCALE, {});

  constructor(locales?: unknown, given?: unknown) {
    const options = englishOptions(locales, given, "RelativeTimeFormat");
    choice(options, "numberingSystem", ["latn"]);
    this.#style = choice(options, "style", STYLES) ?? "long";
    this.#usesWords = choice(options, "numeric", ["always", "auto"]) === "auto";
  }

  format(given: unknown, unit: string): string {
    const value = Number(given);
    const found = readTable<RelativeTable>(`relative/${DEFAULT_LOCALE}`)?.[
      `${String(unit).replace(/s$/, "")} ${this.#style}`
    ];
    if (!found || !Number.isFinite(value)) throw gap(`format for the relative time of ${value} ${unit}`);
    const [templates, words] = found;
    // ICU takes a number that is within half a hundredth of a whole one for it.
    const word = this.#usesWords ? words[(Math.sign(value) * Math.round(Math.abs(value) * 100)) / 100] : undefined;
    const size = joinParts(this.#numbers.parts(Math.abs(value)));
    return word ?? templates[(value < 0 || Object.is(value, -0) ? 0 : 1) + (size === "1" ? 2 : 0)].replace("#", size);
  }
}
