/** `Intl`, and the methods of the built-in types that depend on a locale. QuickJS's own ignore their arguments. */
import { gap, markMissing } from "../gaps";
import { Collation, Collator } from "./collation";
import { DateFormatter, DateTimeFormat, type Purpose } from "./dates";
import { NumberFormat, NumberFormatter } from "./numbers";
import { defaultLocale, joinParts, requestedTag } from "./options";
import { ListFormat, PluralRules, RelativeTimeFormat } from "./phrases";

type Method = (this: never, ...values: never[]) => unknown;

const TYPES = { Collator, DateTimeFormat, ListFormat, NumberFormat, PluralRules, RelativeTimeFormat };
/** These languages have rules of their own for case. */
const SPECIAL_CASING = /^(az|el|lt|tr)\b/i;

export function defineMethods(owner: object, methods: Record<string, Method>): void {
  for (const [name, value] of Object.entries(methods))
    Object.defineProperty(owner, name, { value, writable: true, configurable: true });
}

/** Keeps the latest that was made, since a loop or a sort asks for the same each time. */
function maker<Made>(
  Type: new (locales: unknown, options: unknown) => Made,
): (locales: unknown, options: unknown) => Made {
  let latest: { tag: unknown; key: string | undefined; made: Made } | undefined;
  return (locales, options) => {
    const isPlain = options === undefined || (options && Object.getPrototypeOf(options) === Object.prototype);
    if (!isPlain || typeof locales === "object") return new Type(locales, options);
    const tag = locales ?? defaultLocale();
    const key = options === undefined ? undefined : JSON.stringify(options);
    if (latest?.tag !== tag || latest.key !== key) latest = { tag, key, made: new Type(locales, options) };
    return latest.made;
  };
}

const numberFormatter = maker(NumberFormatter);
const collation = maker(Collation);

function showDate(date: Date, locales: unknown, options: unknown, purpose: Purpose): string {
  const time = Date.prototype.getTime.call(date);
  return Number.isNaN(time) ? "Invalid Date" : new DateFormatter(locales, options, purpose).format(time);
}

function withUsualCasing(text: string, locales: unknown): string {
  const tag = requestedTag(locales);
  if (SPECIAL_CASING.test(tag)) throw gap(`rules of case for the locale ${tag}`);
  return text;
}

const ofNumbers = {
  toLocaleString(this: number | bigint, locales?: unknown, options?: unknown): string {
    return joinParts(numberFormatter(locales, options).parts(this.valueOf()));
  },
};

const ofArrays = {
  toLocaleString(this: ArrayLike<typeof ofNumbers | undefined>, locales?: unknown, options?: unknown): string {
    return Array.from(this, (item) => item?.toLocaleString.call(item as never, locales, options)).join();
  },
};

const ofDates = {
  toLocaleString(this: Date, locales?: unknown, options?: unknown): string {
    return showDate(this, locales, options, "both");
  },
  toLocaleDateString(this: Date, locales?: unknown, options?: unknown): string {
    return showDate(this, locales, options, "date");
  },
  toLocaleTimeString(this: Date, locales?: unknown, options?: unknown): string {
    return showDate(this, locales, options, "time");
  },
};

const ofStrings = {
  localeCompare(this: string, other: unknown, locales?: unknown, options?: unknown): number {
    return collation(locales, options).compare(String(this), String(other));
  },
  toLocaleUpperCase(this: string, locales?: unknown): string {
    return withUsualCasing(String(this), locales).toUpperCase();
  },
  toLocaleLowerCase(this: string, locales?: unknown): string {
    return withUsualCasing(String(this), locales).toLowerCase();
  },
};

export function installIntl(): void {
  const intl = Object.defineProperty({}, Symbol.toStringTag, { value: "Intl", configurable: true });
  for (const [name, Type] of Object.entries(TYPES)) {
    // The older ones work without `new`.
    const value = /^(Collator|DateTimeFormat|NumberFormat)$/.test(name)
      ? new Proxy(Type, { apply: (target, _self, values: unknown[]) => new target(...values) })
      : Type;
    Object.defineProperty(intl, name, { value, writable: true, configurable: true });
    Object.defineProperty(Type.prototype, "constructor", { value });
    Object.defineProperty(Type.prototype, Symbol.toStringTag, { value: `Intl.${name}`, configurable: true });
    markMissing(Type, `Intl.${name}`);
    markMissing(Type.prototype, `Intl.${name}.prototype`);
  }
  markMissing(intl, "Intl");
  Object.defineProperty(globalThis, "Intl", { value: intl, writable: true, configurable: true });
  for (const type of [Number, BigInt]) defineMethods(type.prototype, ofNumbers);
  for (const prototype of [Array.prototype, Object.getPrototypeOf(Uint8Array.prototype) as object])
    defineMethods(prototype, ofArrays);
  defineMethods(Date.prototype, ofDates);
  defineMethods(String.prototype, ofStrings);
}
