/** Random values from the host, and the common hashes. */
import { hmac } from "@noble/hashes/hmac";
import { md5, sha1 } from "@noble/hashes/legacy";
import { sha224, sha256, sha384, sha512 } from "@noble/hashes/sha2";
import type { CHash } from "@noble/hashes/utils";

import { host } from "../host";
import { bytesOf } from "../web/encoding";
import { asBuffer, Buffer } from "./buffer";

const HASHES: Record<string, CHash | undefined> = { md5, sha1, sha224, sha256, sha384, sha512 };

type Data = string | ArrayBufferView | ArrayBuffer;

function getRandomValues<View extends ArrayBufferView>(view: View): View {
  host.fillRandom(bytesOf(view));
  return view;
}

const randomBytes = (count: number): Buffer => asBuffer(getRandomValues(new Uint8Array(count)));

function randomUUID(): string {
  const bytes = randomBytes(16);
  bytes[6] = (bytes[6] & 0x0f) | 0x40;
  bytes[8] = (bytes[8] & 0x3f) | 0x80;
  return bytes.toHex().replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

function randomInt(first: number, second?: number): number {
  const [least, span] = second === undefined ? [0, first] : [first, second - first];
  if (!Number.isSafeInteger(span) || span < 1 || span >= 2 ** 48)
    throw new RangeError("the range is empty or too wide");
  for (;;) {
    const drawn = randomBytes(6).readUIntBE(0, 6);
    if (drawn < 2 ** 48 - (2 ** 48 % span)) return least + (drawn % span);
  }
}

function hashNamed(name: string): CHash {
  const hash = HASHES[name.toLowerCase().replace("-", "")];
  if (!hash) throw new Error(`Digest method not supported: use one of ${Object.keys(HASHES).join(", ")}`);
  return hash;
}

const toData = (data: Data, encoding?: string): Uint8Array =>
  typeof data === "string" ? Buffer.from(data, encoding) : bytesOf(data);

class Hash {
  readonly #state: { update(data: Uint8Array): unknown; digest(): Uint8Array };

  constructor(name: string, key?: Data) {
    this.#state = key === undefined ? hashNamed(name).create() : hmac.create(hashNamed(name), toData(key));
  }

  update(data: Data, encoding?: string): this {
    this.#state.update(toData(data, encoding));
    return this;
  }

  digest(encoding?: string): Buffer | string {
    const bytes = asBuffer(this.#state.digest());
    return encoding ? bytes.toString(encoding) : bytes;
  }
}

const subtle = {
  digest: (algorithm: string | { name: string }, data: Data): Promise<ArrayBufferLike> =>
    Promise.resolve().then(
      () => hashNamed(typeof algorithm === "string" ? algorithm : algorithm.name)(toData(data)).buffer,
    ),
};

export const webCrypto = { getRandomValues, randomUUID, subtle };

export const nodeCrypto = {
  ...webCrypto,
  webcrypto: webCrypto,
  randomBytes,
  randomInt,
  createHash: (name: string): Hash => new Hash(name),
  createHmac: (name: string, key: Data): Hash => new Hash(name, key),
};
