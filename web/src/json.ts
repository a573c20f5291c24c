/** JSON whose large integers keep their digits, as raw JSON values, in the browsers that have those. */

interface Digits {
  readonly rawJSON: string;
}

const raw = JSON as { rawJSON?: (text: string) => Digits; isRawJSON?: (value: unknown) => boolean };

export const isDigits = (value: unknown): value is Digits => raw.isRawJSON?.(value) ?? false;

export const isRecord = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !isDigits(value);

export const isList = (value: unknown): value is unknown[] => Array.isArray(value);

function keepDigits(_key: string, value: unknown, context?: { source?: string }): unknown {
  const isRounded = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source ?? "");
  return (isRounded && raw.rawJSON?.(context?.source ?? "")) || value;
}

export const parseJson = (text: string): unknown =>
  JSON.parse(text, /(?<![.\d])\d{16}/.test(text) ? keepDigits : undefined);

/** What a `{"$cloche": tag}` holds. A guest can forge one, so its shape is still unknown. */
export const taggedAs = (tag: string, value: unknown): unknown =>
  isRecord(value) && value.$cloche === tag ? value.value : undefined;

/** Indented only while it is small, since the indents of a deep value can be a hundred times its size. */
export function showJson(value: unknown): string {
  const flat = JSON.stringify(value) ?? "null";
  return flat.length > 60 && flat.length < 200_000 ? JSON.stringify(value, null, 2) : flat;
}

/** On one line, and a string without its quotes. */
export function showBriefly(value: unknown): string {
  const isWord =
    isRecord(value) && ["decimal", "float", "date", "datetime", "repr"].some((tag) => value.$cloche === tag);
  const plain = isWord ? value.value : value;
  return typeof plain === "string" ? plain : (JSON.stringify(plain) ?? "");
}
