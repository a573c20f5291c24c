/** Node's `inspect` and `format`: Deno's ports of them, put right where they print otherwise. */
const util = process.getBuiltinModule("util");

const URL_PARTS = "href origin protocol username password host hostname port pathname search searchParams hash";

const withCapitalEscapes = (text: string): string =>
  text.replace(/\\(?:x([0-9a-f]{2})|.)/g, (found, hex?: string) => (hex ? `\\x${hex.toUpperCase()}` : found));

const options: object = {
  stylize: (text: string, style: string) => (style === "string" ? withCapitalEscapes(text) : text),
};

export const inspect = (value: unknown, given?: object): string => util.inspect(value, { ...options, ...given });
export const formatWithOptions = (given: object, ...values: unknown[]): string =>
  util.formatWithOptions(given, ...values);

/** Strings and numbers, which are most of what is printed, need none of the options that `inspect` takes long to set up. */
export function format(...values: unknown[]): string {
  let text = "";
  for (let at = 0; at < values.length; at++) {
    const value = values[at];
    const isPlain =
      typeof value === "string" ? at > 0 || !value.includes("%") : typeof value === "number" && !Object.is(value, -0);
    if (!isPlain) return util.formatWithOptions(options, ...values);
    text += `${at ? " " : ""}${value as string | number}`;
  }
  return text;
}

Reflect.deleteProperty(URL.prototype, Symbol.for("Deno.privateCustomInspect"));
Object.defineProperty(URL.prototype, util.inspect.custom, {
  value(this: Record<string, unknown>, depth: number, given: object): unknown {
    const parts = Object.fromEntries(URL_PARTS.split(" ").map((name) => [name, this[name]]));
    return depth < 0 ? "[URL]" : `${this.constructor.name} ${inspect(parts, given)}`;
  },
  writable: true,
  configurable: true,
});
