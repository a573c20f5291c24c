/** `Buffer`: the browser port, with base64url, and the engine's own conversions where those are quicker. */
import { Buffer } from "buffer/";

import { toBytes } from "../channel";
import { host } from "../host";

type From = (value: unknown, encoding?: unknown, length?: number) => Buffer;

const portedFrom = Buffer.from.bind(Buffer) as From;
// eslint-disable-next-line @typescript-eslint/unbound-method
const portedToString = Buffer.prototype.toString;
const portedByteLength = Buffer.byteLength.bind(Buffer);
const portedIsEncoding = Buffer.isEncoding.bind(Buffer);

const isUtf8 = (encoding: unknown): boolean => encoding === undefined || encoding === "utf8" || encoding === "utf-8";

/** Makes bytes a Buffer, without a copy. */
export function asBuffer(bytes: Uint8Array): Buffer {
  return Object.setPrototypeOf(bytes, Buffer.prototype) as Buffer;
}

/** Over bytes read as Latin-1: some whole characters, or else as much of one as could be its start. */
const SEQUENCE =
  /((?:[^\x80-\xff]|[\xc2-\xdf][\x80-\xbf]|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf])[\x80-\xbf]|(?:\xf0[\x90-\xbf]|\xf4[\x80-\x8f]|[\xf1-\xf3][\x80-\xbf])[\x80-\xbf]{2}){1,1000})|\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf]|(?:\xf0[\x90-\xbf]|\xf4[\x80-\x8f]|[\xf1-\xf3][\x80-\xbf])[\x80-\xbf]?|[^]/g;

/** QuickJS gives another number of replacement characters for bytes that are not UTF-8. */
function decodeUtf8(bytes: Buffer): string {
  const text = host.decodeUtf8(bytes).toWellFormed();
  // It also joins two surrogates that are encoded one by one, each starting with 0xED.
  if (!text.includes("\ufffd") && !(bytes.length > text.length && /[\ud800-\udbff]/.test(text) && bytes.includes(0xed)))
    return text;
  return portedToString
    .call(bytes, "latin1")
    .replace(SEQUENCE, (_, whole: string | undefined, at: number) =>
      whole ? host.decodeUtf8(bytes.subarray(at, at + whole.length)) : "\ufffd",
    );
}

(Buffer as unknown as { from: From }).from = (value, encoding, length) => {
  if (typeof value === "string" && isUtf8(encoding)) return asBuffer(toBytes(value));
  return portedFrom(value, encoding === "base64url" ? "base64" : encoding, length);
};

Buffer.byteLength = (value, encoding) => portedByteLength(value, encoding === "base64url" ? "base64" : encoding);
Buffer.isEncoding = (encoding) => encoding === "base64url" || portedIsEncoding(encoding);

Buffer.prototype.toString = function (this: Buffer, encoding?: string, start = 0, end = this.length): string {
  const bytes = this.subarray(Math.max(start, 0), Math.max(end, 0));
  if (isUtf8(encoding)) return decodeUtf8(bytes as Buffer);
  if (encoding === "base64") return bytes.toBase64();
  if (encoding === "base64url") return bytes.toBase64({ alphabet: "base64url", omitPadding: true });
  return encoding === "hex" ? bytes.toHex() : portedToString.call(this, encoding, start, end);
};

const SHOWN_BYTES = 50;

Reflect.set(Buffer.prototype, Symbol.for("nodejs.util.inspect.custom"), function (this: Buffer): string {
  const more = this.length - SHOWN_BYTES;
  const shown = this.toString("hex", 0, SHOWN_BYTES).replace(/..(?!$)/g, "$& ");
  return `<Buffer ${shown}${more > 0 ? ` ... ${more} more byte${more > 1 ? "s" : ""}` : ""}>`;
});

shared.Buffer = Buffer;

export { Buffer };
