/** `localeCompare`. QuickJS compares code units, which puts "Z" before "a"; this orders as English does. */

interface Options {
  numeric?: boolean;
  sensitivity?: string;
}

const order = (a: string, b: string): number => (a < b ? -1 : a > b ? 1 : 0);

/** Punctuation, then digits, then letters. */
function letters(text: string, numeric?: boolean): string {
  const plain = text
    .replace(/\p{M}/gu, "")
    .toLowerCase()
    .replace(/[^\p{L}\p{N}]/gu, "\0$&");
  return numeric ? plain.replace(/\d+/g, (digits) => digits.padStart(30, "0")) : plain;
}

const cases = (text: string): string =>
  text.replace(/\p{M}/gu, "").replace(/\p{Lu}|./gsu, (c) => (c === c.toLowerCase() ? "0" : "1"));

function localeCompare(
  this: string,
  other: unknown,
  _locale?: unknown,
  { numeric, sensitivity = "variant" }: Options = {},
): number {
  const [a, b] = [String(this).normalize("NFD"), String(other).normalize("NFD")];
  const byAccent = sensitivity === "variant" || sensitivity === "accent";
  const byCase = sensitivity === "variant" || sensitivity === "case";
  return (
    order(letters(a, numeric), letters(b, numeric)) ||
    (byAccent ? order(a.toLowerCase(), b.toLowerCase()) : 0) ||
    (byCase ? order(cases(a), cases(b)) : 0)
  );
}

export function installCollation(): void {
  Object.defineProperty(String.prototype, "localeCompare", {
    value: localeCompare,
    writable: true,
    configurable: true,
  });
}
