/** What V8 says of JSON that it cannot parse, and of a value that it cannot write. */

const SPACE = /[ \t\n\r]*/y;
// eslint-disable-next-line no-control-regex
const STRING_BODY = /(?:[^"\\\0-\x1f]+|\\["\\/bfnrt]|\\u[\da-fA-F]{4})*/y;
const DIGITS = /\d*/y;
const WORDS = ["true", "false", "null"];
/** How many characters V8 quotes on each side of a fault. */
const CONTEXT = 10;

/** Each method throws V8's message as a SyntaxError at the first fault. */
class Checker {
  #at = 0;

  constructor(readonly text: string) {}

  #match(pattern: RegExp): boolean {
    const from = (pattern.lastIndex = this.#at);
    pattern.test(this.text);
    return (this.#at = pattern.lastIndex) > from;
  }

  #skip(characters: string): boolean {
    return this.#at < this.text.length && characters.includes(this.text[this.#at]) && Boolean(++this.#at);
  }

  #skipToken(character: string): boolean {
    this.#match(SPACE);
    return this.#skip(character);
  }

  #fail(fault: string): never {
    throw new SyntaxError(`${fault} JSON at position ${this.#at}`);
  }

  #unexpected(): never {
    const [text, at] = [this.text, this.#at];
    if (at >= text.length) throw new SyntaxError("Unexpected end of JSON input");
    if (/["\d-]/.test(text[at])) this.#fail(`Unexpected ${text[at] === '"' ? "string" : "number"} in`);
    if (["undefined", "NaN", "Infinity", "[object Object]"].includes(text))
      throw new SyntaxError(`"${text}" is not valid JSON`);
    const isLong = text.length > 2 * CONTEXT;
    const [cutsStart, cutsEnd] = [isLong && at >= CONTEXT, isLong && at < text.length - CONTEXT];
    const quoted = text.slice(cutsStart ? at - CONTEXT : 0, cutsEnd ? at + CONTEXT : undefined);
    throw new SyntaxError(
      `Unexpected token '${text[at]}', ${cutsStart ? "..." : ""}"${quoted}"${cutsEnd ? "..." : ""} is not valid JSON`,
    );
  }

  #restOfString(): void {
    this.#match(STRING_BODY);
    if (this.#skip('"')) return;
    if (this.#at === this.text.length) this.#fail("Unterminated string in");
    if (!this.#skip("\\")) this.#fail("Bad control character in string literal in");
    if (!(this.text.charCodeAt(this.#at) < 256)) this.#unexpected();
    if (!this.#skip("u")) this.#fail("Bad escaped character in");
    this.#match(/[\da-fA-F]*/y);
    this.#fail("Bad Unicode escape in");
  }

  #number(): void {
    this.#skip("-");
    if (this.#skip("0")) {
      if (/\d/.test(this.text.charAt(this.#at))) this.#unexpected();
    } else if (!this.#match(DIGITS)) {
      this.#fail("No number after minus sign in");
    }
    if (this.#skip(".") && !this.#match(DIGITS)) this.#fail("Unterminated fractional number in");
    if (!this.#skip("eE")) return;
    this.#skip("+-");
    if (!this.#match(DIGITS)) this.#fail("Exponent part is missing a number in");
  }

  #restOfObject(): void {
    if (this.#skipToken("}")) return;
    for (let isFirst = true; isFirst || this.#skipToken(","); isFirst = false) {
      if (!this.#skipToken('"'))
        this.#fail(isFirst ? "Expected property name or '}' in" : "Expected double-quoted property name in");
      this.#restOfString();
      if (!this.#skipToken(":"))
        return isFirst ? this.#fail("Expected ':' after property name in") : this.#unexpected();
      this.#value();
    }
    if (!this.#skipToken("}")) this.#fail("Expected ',' or '}' after property value in");
  }

  #restOfArray(): void {
    if (this.#skipToken("]")) return;
    do this.#value();
    while (this.#skipToken(","));
    if (!this.#skipToken("]")) this.#fail("Expected ',' or ']' after array element in");
  }

  #value(): void {
    if (this.#skipToken('"')) return this.#restOfString();
    if (this.#skip("{")) return this.#restOfObject();
    if (this.#skip("[")) return this.#restOfArray();
    if (/[\d-]/.test(this.text.charAt(this.#at))) return this.#number();
    const word = WORDS.find((known) => known[0] === this.text[this.#at]) ?? this.#unexpected();
    for (const letter of word) if (!this.#skip(letter)) this.#unexpected();
  }

  check(): void {
    this.#value();
    this.#match(SPACE);
    if (this.#at < this.text.length) this.#fail("Unexpected non-whitespace character after");
  }
}

export function explainJson(text: string): string | undefined {
  try {
    new Checker(text).check();
  } catch (error) {
    if (error instanceof SyntaxError) return error.message;
  }
  return undefined;
}

export function explainCycle(entered: object[], met: object): string | undefined {
  const circle = [...entered.slice(entered.indexOf(met)), met];
  const keys = circle
    .slice(1)
    .map((next, i) => Object.keys(circle[i]).find((key) => Reflect.get(circle[i], key) === next));
  if (keys.includes(undefined)) return undefined;
  const typeOf = (object: object): string => `object with constructor '${object.constructor?.name || "Object"}'`;
  const steps = keys.map((key, i) => (Array.isArray(circle[i]) ? `index ${key}` : `property '${key}'`));
  const middle = steps.slice(0, -1).map((step, i) => `|     ${step} -> ${typeOf(circle[i + 1])}`);
  if (middle.length > 2) middle.splice(1, middle.length - 2, "|     ...");
  const lines = [`--> starting at ${typeOf(met)}`, ...middle, `--- ${steps.at(-1)} closes the circle`];
  return ["Converting circular structure to JSON", ...lines].join("\n    ");
}
