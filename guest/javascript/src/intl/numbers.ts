/** `Intl.NumberFormat`, and the `toLocaleString` of numbers. */
import { gap } from "../gaps";
import type { NumberForm, NumberTable, Part } from "../table_types";
import { readTable } from "../tables";
import {
  choice,
  joinParts,
  type Locale,
  localeOf,
  namedParts,
  onlyInDefaultLocale,
  type Options,
  optionsOf,
} from "./options";
import { type Decimal, decimalOf, magnitudeOf, round, type Rounding, roundingOf, spell } from "./rounding";

const COMPACT = { short: ["K", "M", "B", "T"], long: ["thousand", "million", "billion", "trillion"] };

/** In the order of `resolvedOptions`. */
function styleOf(options: Options): Record<string, string> {
  const style = choice(options, "style", ["decimal", "percent", "currency", "unit"]) ?? "decimal";
  const { currency, unit } = options as Record<string, string | undefined>;
  if (currency !== undefined && !/^[a-z]{3}$/i.test(currency))
    throw new RangeError(`Invalid currency code : ${currency}`);
  const currencyDisplay = choice(options, "currencyDisplay", ["symbol", "narrowSymbol", "code", "name"]) ?? "symbol";
  const currencySign = choice(options, "currencySign", ["standard", "accounting"]) ?? "standard";
  const unitDisplay = choice(options, "unitDisplay", ["short", "narrow", "long"]) ?? "short";
  if (style === "unit") return { style, unit: String(unit), unitDisplay };
  choice(options, "unit", []);
  if (style !== "currency") return { style };
  if (currency === undefined) throw new TypeError("Currency code is required with currency style.");
  return { style, currency: String(currency).toUpperCase(), currencyDisplay, currencySign };
}

function groupingOf(options: Options, isCompact: boolean): string | false {
  const { useGrouping } = options;
  if (useGrouping === undefined) return isCompact ? "min2" : "auto";
  if (useGrouping === true || !useGrouping) return useGrouping ? "always" : false;
  return choice(options, "useGrouping", ["auto", "always", "min2"]) as string;
}

export class NumberFormatter {
  readonly #locale: Locale;
  readonly #style: Record<string, string>;
  readonly #table: NumberTable;
  readonly #form: NumberForm;
  readonly #symbol: string;
  readonly #notation: string;
  readonly #compactDisplay: "short" | "long";
  readonly #signDisplay: string;
  readonly #grouping: string | false;
  readonly #rounding: Rounding;

  constructor(locales: unknown, given: unknown) {
    const locale = (this.#locale = localeOf(locales));
    const options = optionsOf(given);
    choice(options, "numberingSystem", ["latn"]);
    const { style, ...details } = (this.#style = styleOf(options));
    const key = Object.values(details).join(" ") || style;
    const table = readTable<NumberTable>(`${key === style ? "number" : style}/${locale.data}`);
    const found = table?.styles[key];
    if (!table || !found) throw gap(`format for the ${style} "${key}" in the locale ${locale.tag}`);
    const [form, cents, symbol = ""] = found;
    [this.#table, this.#form, this.#symbol] = [table, table.forms[form], symbol];

    const notation = (this.#notation =
      choice(options, "notation", ["standard", "compact", "scientific", "engineering"]) ?? "standard");
    this.#compactDisplay = choice(options, "compactDisplay", ["short", "long"]) ?? "short";
    const isCompact = notation === "compact";
    const isPlainMoney = details.currencySign === "standard" && details.currencyDisplay !== "name";
    if (notation !== "standard") onlyInDefaultLocale(locale, `${notation} notation`);
    if (
      notation !== "standard" &&
      style !== "decimal" &&
      !(isCompact && isPlainMoney && this.#compactDisplay === "short")
    )
      throw gap(`${notation} notation for the ${style} "${key}"`);
    this.#signDisplay = choice(options, "signDisplay", ["auto", "always", "exceptZero", "negative", "never"]) ?? "auto";
    this.#grouping = groupingOf(options, isCompact);
    const hasCents = cents !== undefined && (!isCompact || table.hasCompactCents);
    this.#rounding = roundingOf(options, hasCents ? [cents, cents] : [0, style === "percent" ? 0 : 3], isCompact);
  }

  /** The power of ten that the notation takes out of a number of this magnitude. */
  #scaleAt(magnitude: number): number {
    if (this.#notation === "standard") return 0;
    if (this.#notation === "scientific") return magnitude;
    const thousands = Math.floor(magnitude / 3);
    return 3 * (this.#notation === "engineering" ? thousands : Math.min(Math.max(thousands, 0), COMPACT.short.length));
  }

  #roundWithScale(value: Decimal): [Decimal, number] {
    const by = (scale: number): Decimal => round({ ...value, exponent: value.exponent - scale }, this.#rounding);
    if (this.#notation === "standard") return [round(value, this.#rounding), 0];
    const first = this.#scaleAt(magnitudeOf(value));
    // Rounding may carry it into the next.
    const scale = by(first).digits ? this.#scaleAt(magnitudeOf(by(first)) + first) : first;
    return [by(scale), scale];
  }

  #digitParts(whole: string, fraction: string, scale: number): Part[] {
    const { group, decimal, groupSize, groupedFrom } = this.#form;
    const least = !this.#grouping
      ? Infinity
      : this.#grouping === "auto"
        ? groupedFrom
        : this.#grouping === "min2"
          ? 5
          : 4;
    const parts: Part[] = [];
    let end = whole.length;
    for (let size = 3; whole.length >= least && end > size; end -= size, size = groupSize)
      parts.unshift(["group", group], ["integer", whole.slice(end - size, end)]);
    parts.unshift(["integer", whole.slice(0, end)]);
    if (fraction) parts.push(["decimal", decimal], ["fraction", fraction]);
    if (this.#notation === "compact" && scale) {
      if (this.#compactDisplay === "long") parts.push(["literal", " "]);
      parts.push(["compact", COMPACT[this.#compactDisplay][scale / 3 - 1]]);
    } else if (this.#notation === "scientific" || this.#notation === "engineering") {
      parts.push(["exponentSeparator", "E"]);
      if (scale < 0) parts.push(["exponentMinusSign", "-"]);
      parts.push(["exponentInteger", String(Math.abs(scale))]);
    }
    return parts;
  }

  #surround(digits: Part[], isNegative: boolean, isZero: boolean, isOne: boolean): Part[] {
    const display = this.#signDisplay;
    const isUnsigned = display === "never" || (isZero && (display === "exceptZero" || display === "negative"));
    const sign = isUnsigned ? 0 : isNegative ? 1 : display === "always" || display === "exceptZero" ? 2 : 0;
    return this.#form.templates[sign + (isOne ? 3 : 0)].flatMap(([type, value]): Part[] =>
      type === "number" ? digits : [[type, value || this.#symbol]],
    );
  }

  #nonFinite(value: number): Part[] {
    // A space parts some currencies from a digit, but not from these.
    const { style, currencyDisplay } = this.#style;
    if (style === "currency" && (currencyDisplay === "name" || /[^$€£¥₹]$/.test(this.#symbol)))
      throw gap(`format for ${value} as an amount of ${this.#style.currency}`);
    const isNan = Number.isNaN(value);
    return this.#surround([isNan ? ["nan", this.#table.nan] : ["infinity", "∞"]], value < 0, isNan, false);
  }

  parts(given: unknown): Part[] {
    const exact = typeof given === "bigint" || typeof given === "string" ? decimalOf(String(given).trim()) : undefined;
    const number = Number(given);
    const value = exact ?? decimalOf(Object.is(number, -0) ? "-0" : String(number));
    if (!value) return this.#nonFinite(number);
    if (this.#style.style === "percent") value.exponent += 2;
    const [rounded, scale] = this.#roundWithScale(value);
    const [whole, fraction] = spell(rounded, this.#rounding);
    const isOne = !fraction && Number(whole) === 1;
    return this.#surround(this.#digitParts(whole, fraction, scale), value.isNegative, !rounded.digits, isOne);
  }

  resolvedOptions(): object {
    const { minimumIntegerDigits, fraction, significant, priority, mode, stripsZeros } = this.#rounding;
    return {
      locale: this.#locale.tag,
      numberingSystem: "latn",
      ...this.#style,
      ...(this.#style.currencySign && this.#signDisplay === "never" && { currencySign: "standard" }),
      minimumIntegerDigits,
      ...(significant && { minimumSignificantDigits: significant[0], maximumSignificantDigits: significant[1] }),
      ...(fraction && { minimumFractionDigits: fraction[0], maximumFractionDigits: fraction[1] }),
      useGrouping: this.#grouping,
      notation: this.#notation,
      ...(this.#notation === "compact" && { compactDisplay: this.#compactDisplay }),
      signDisplay: this.#signDisplay,
      roundingMode: mode,
      roundingIncrement: 1,
      trailingZeroDisplay: stripsZeros ? "stripIfInteger" : "auto",
      roundingPriority: stripsZeros ? "auto" : priority,
    };
  }
}

export class NumberFormat {
  readonly #formatter: NumberFormatter;

  constructor(locales?: unknown, options?: unknown) {
    this.#formatter = new NumberFormatter(locales, options);
  }

  get format(): (value: unknown) => string {
    return (value) => joinParts(this.#formatter.parts(value));
  }

  formatToParts(value: unknown): object[] {
    return namedParts(this.#formatter.parts(value));
  }

  resolvedOptions(): object {
    return this.#formatter.resolvedOptions();
  }
}
