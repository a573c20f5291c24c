/** `Buffer`: the browser port, with base64url, and the engine's own conversions where those are quicker. */
import { Buffer } from "buffer/";

import { toBytes } from "../channel";
import { host } from "../host";

type From = (value: unknown, encoding?: unknown, length?: number) => Buffer;

const portedFrom = Buffer.from.bind(Buffer) as From;
// eslint-disable-next-line @typescript-eslint/unbound-method
const portedToString = Buffer.prototype.toString;
const portedIsEncoding = Buffer.isEncoding.bind(Buffer);

const isUtf8 = (encoding: unknown): boolean => encoding === undefined || encoding === "utf8" || encoding === "utf-8";

/** Makes bytes a Buffer, without a copy. */
export function asBuffer(bytes: Uint8Array): Buffer {
  return Object.setPrototypeOf(bytes, Buffer.prototype) as Buffer;
}

(Buffer as unknown as { from: From }).from = (value, encoding, length) => {
  if (typeof value === "string" && isUtf8(encoding)) return asBuffer(toBytes(value));
  return portedFrom(value, encoding === "base64url" ? "base64" : encoding, length);
};

Buffer.isEncoding = (encoding) => encoding === "base64url" || portedIsEncoding(encoding);

Buffer.prototype.toString = function (this: Buffer, encoding?: string, start = 0, end = this.length): string {
  const bytes = this.subarray(Math.max(start, 0), Math.max(end, 0));
  if (isUtf8(encoding)) return host.decodeUtf8(bytes).toWellFormed();
  if (encoding === "base64") return bytes.toBase64();
  if (encoding === "base64url") return bytes.toBase64({ alphabet: "base64url", omitPadding: true });
  return encoding === "hex" ? bytes.toHex() : portedToString.call(this, encoding, start, end);
};

shared.Buffer = Buffer;

export { Buffer };
