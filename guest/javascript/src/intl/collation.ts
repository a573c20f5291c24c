/** `Intl.Collator` and `localeCompare`, in ICU's root order. */
import { gap } from "../gaps";
import type { CollationTable, Weights } from "../table_types";
import { readTable } from "../tables";
import { choice, type Locale, localeOf, optionsOf } from "./options";

/** The languages that keep to that order. */
const UNTAILORED = /^(de|en|fr|it|nl|pt)-/;
const MOST_KEYS = 20000;

interface Key {
  /** The weights of the letters, their accents, and their case. */
  levels: [string, string, string];
  /** A character that has no weights, before which the levels end. */
  unknown?: string;
  /** A character that has only its first weight. */
  inexact?: string;
}

function weightsOf(character: string): Weights | undefined {
  return readTable<CollationTable>(`collation/${(character.codePointAt(0) as number) >> 8}`)?.[character];
}

/** A whole number comes just before the digit 0, and then by its length. */
function weightsOfNumber(digits: string): Weights {
  const significant = digits.replace(/^0+(?=\d)/, "");
  const lead = (weightsOf("0") as Weights)[0].charCodeAt(0) - 1;
  return [String.fromCharCode(lead, significant.length) + significant, "\x01", "\x01"];
}

function keyOf(text: string, isNumeric: boolean): Key {
  let [primary, secondary, tertiary] = ["", "", ""];
  let unknown: string | undefined;
  let inexact: string | undefined;
  for (const piece of isNumeric ? (text.normalize().match(/\d{1,250}|[^]/gu) ?? []) : text.normalize()) {
    const weights = isNumeric && piece[0] >= "0" && piece[0] <= "9" ? weightsOfNumber(piece) : weightsOf(piece);
    if (!weights) {
      unknown = piece;
      break;
    }
    if (weights[1] === undefined) inexact = piece;
    primary += weights[0];
    secondary += weights[1] ?? "";
    tertiary += weights[2] ?? "";
  }
  return { levels: [primary, secondary, tertiary], unknown, inexact };
}

const order = (first: string, second: string): number => (first < second ? -1 : first > second ? 1 : 0);

function refuse(character: string): never {
  throw gap(`collation for the character ${JSON.stringify(character)}`);
}

/** Sorting compares each string many times. */
const keys = [new Map<string, Key>(), new Map<string, Key>()];

function cachedKey(text: string, isNumeric: boolean): Key {
  const cache = keys[Number(isNumeric)];
  let key = cache.get(text);
  if (key) return key;
  key = keyOf(text, isNumeric);
  if (cache.size >= MOST_KEYS) cache.clear();
  if (text.length < 200) cache.set(text, key);
  return key;
}

export class Collation {
  readonly #locale: Locale;
  readonly #sensitivity: string;
  readonly #isNumeric: boolean;
  readonly #caseFirst: string;

  constructor(locales: unknown, given: unknown) {
    this.#locale = localeOf(locales);
    if (!UNTAILORED.test(this.#locale.data)) throw gap(`collation for the locale ${this.#locale.tag}`);
    const options = optionsOf(given);
    choice(options, "usage", ["sort"]);
    choice(options, "collation", []);
    if (options.ignorePunctuation) choice(options, "ignorePunctuation", []);
    this.#sensitivity = choice(options, "sensitivity", ["base", "accent", "case", "variant"]) ?? "variant";
    this.#caseFirst = choice(options, "caseFirst", ["upper", "lower", "false"]) ?? "false";
    this.#isNumeric = Boolean(options.numeric);
  }

  #compareCase(first: Key, second: Key): number {
    // An accent has a place in the last level, but no case.
    const [a, b] = [first, second].map(({ levels }) =>
      this.#sensitivity === "case"
        ? levels[2].replace(/[^]/g, (weight, at: number) => (levels[1][at] === "\x01" ? weight : ""))
        : levels[2],
    );
    return this.#caseFirst === "upper" ? order(b, a) : order(a, b);
  }

  compare(first: string, second: string): number {
    if (first === second) return 0;
    const a = cachedKey(first, this.#isNumeric);
    const b = cachedKey(second, this.#isNumeric);
    if (a.unknown && b.levels[0].startsWith(a.levels[0])) refuse(a.unknown);
    if (b.unknown && a.levels[0].startsWith(b.levels[0])) refuse(b.unknown);
    const sensitivity = this.#sensitivity;
    if (a.levels[0] !== b.levels[0] || sensitivity === "base") return order(a.levels[0], b.levels[0]);
    if (a.inexact ?? b.inexact) refuse(a.inexact ?? b.inexact ?? "");
    const byAccent = sensitivity === "case" ? 0 : order(a.levels[1], b.levels[1]);
    return byAccent || (sensitivity === "accent" ? 0 : this.#compareCase(a, b));
  }

  resolvedOptions(): object {
    const [sensitivity, numeric, caseFirst] = [this.#sensitivity, this.#isNumeric, this.#caseFirst];
    return {
      locale: this.#locale.tag,
      usage: "sort",
      sensitivity,
      ignorePunctuation: false,
      collation: "default",
      numeric,
      caseFirst,
    };
  }
}

export class Collator {
  readonly #collation: Collation;

  constructor(locales?: unknown, options?: unknown) {
    this.#collation = new Collation(locales, options);
  }

  get compare(): (first: unknown, second: unknown) => number {
    return (first, second) => this.#collation.compare(String(first), String(second));
  }

  resolvedOptions(): object {
    return this.#collation.resolvedOptions();
  }
}
