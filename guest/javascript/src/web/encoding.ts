/** `TextEncoder` and `TextDecoder`. */
import { toBytes } from "../channel";
import { gap } from "../gaps";
import { host } from "../host";
import { Buffer } from "../node/buffer";

const ENCODINGS: Record<string, string | undefined> = {
  "utf-8": "utf-8",
  utf8: "utf-8",
  "utf-16": "utf-16le",
  "utf-16le": "utf-16le",
  "windows-1252": "windows-1252",
  "iso-8859-1": "windows-1252",
  latin1: "windows-1252",
  ascii: "windows-1252",
};
const WINDOWS_1252_HIGH = "€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";

/** A view of the same bytes. */
export function bytesOf(data: ArrayBufferView | ArrayBuffer): Uint8Array {
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  if (data instanceof ArrayBuffer) return new Uint8Array(data);
  throw new TypeError("The data must be a string, a Buffer, a TypedArray, a DataView or an ArrayBuffer");
}

/** How many of the bytes come before a character that is cut short at their end. */
function wholeLength(bytes: Uint8Array, encoding: string): number {
  if (encoding === "utf-16le") {
    const even = bytes.length & ~1;
    return (bytes[even - 1] & 0xfc) === 0xd8 ? even - 2 : even;
  }
  for (let back = 1; encoding === "utf-8" && back <= 3 && back <= bytes.length; back++) {
    const byte = bytes[bytes.length - back];
    if ((byte & 0xc0) !== 0x80) return Math.clz32(~byte << 24) > back ? bytes.length - back : bytes.length;
  }
  return bytes.length;
}

export class TextEncoder {
  readonly encoding = "utf-8";

  encode(text: unknown = ""): Uint8Array {
    return toBytes(String(text));
  }

  encodeInto(text: string, into: Uint8Array): { read: number; written: number } {
    const cut = this.encode(text).subarray(0, into.length);
    const bytes = cut.subarray(0, wholeLength(cut, "utf-8"));
    into.set(bytes);
    return { read: host.decodeUtf8(bytes).length, written: bytes.length };
  }
}

export class TextDecoder {
  readonly encoding: string;
  readonly fatal: boolean;
  readonly ignoreBOM: boolean;
  #held: Uint8Array = new Uint8Array(0);
  #atStart = true;

  constructor(label = "utf-8", options: { fatal?: boolean; ignoreBOM?: boolean } = {}) {
    const encoding = ENCODINGS[label.trim().toLowerCase()];
    if (!encoding) throw gap(`decoder for the encoding ${label}`);
    this.encoding = encoding;
    this.fatal = Boolean(options.fatal);
    this.ignoreBOM = Boolean(options.ignoreBOM);
  }

  #convert(bytes: Buffer): string {
    if (this.encoding === "windows-1252") {
      return bytes.toString("latin1").replace(/[\x80-\x9f]/g, (high) => WINDOWS_1252_HIGH[high.charCodeAt(0) - 0x80]);
    }
    const text = bytes.toString(this.encoding).toWellFormed();
    if (this.fatal && !Buffer.from(text, this.encoding).equals(bytes)) {
      const error = new TypeError(`The encoded data was not valid for encoding ${this.encoding}`);
      throw Object.assign(error, { code: "ERR_ENCODING_INVALID_ENCODED_DATA" });
    }
    return text;
  }

  decode(data: ArrayBufferView | ArrayBuffer = new ArrayBuffer(0), options: { stream?: boolean } = {}): string {
    const bytes = Buffer.concat([this.#held, bytesOf(data)]);
    const length = options.stream ? wholeLength(bytes, this.encoding) : bytes.length;
    this.#held = bytes.slice(length);
    const text = this.#convert(bytes.slice(0, length));
    const hasMark = this.#atStart && !this.ignoreBOM && text.startsWith("\uFEFF");
    this.#atStart = !options.stream || (this.#atStart && text === "");
    return hasMark ? text.slice(1) : text;
  }
}

Object.assign(shared, { TextEncoder, TextDecoder });
