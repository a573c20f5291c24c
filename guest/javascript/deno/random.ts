/** Random numbers that follow from a seed, since V8's own cannot be seeded once it has started. */
import { sha256 } from "@noble/hashes/sha2";

import { core, randomBytes } from "./system";

type NodeCrypto = typeof import("node:crypto");
type Done<Value> = (error: null, value: Value) => void;

const webCrypto = crypto;
const realRandomValues = webCrypto.getRandomValues.bind(webCrypto);

const state = new Uint32Array(4);
let seed = "";
let blocks = 0;
let hasState = false;
let isCryptoSeeded = false;
let nodeCrypto: NodeCrypto | undefined;

const digest = (purpose: string): Uint8Array => sha256(core.encode(`${seed} ${purpose}`));

function deriveState(): void {
  state.set(new Uint32Array(digest("Math.random").buffer, 0, 4));
  hasState = true;
}

/** xoshiro128**, by Blackman and Vigna. */
function next(): number {
  const rotated = (bits: number, by: number): number => (bits << by) | (bits >>> (32 - by));
  const result = Math.imul(rotated(Math.imul(state[1], 5), 7), 9);
  const shifted = state[1] << 9;
  state[2] ^= state[0];
  state[3] ^= state[1];
  state[1] ^= state[2];
  state[0] ^= state[3];
  state[2] ^= shifted;
  state[3] = rotated(state[3], 11);
  return result;
}

Math.random = function random(): number {
  if (!hasState) deriveState();
  return ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;
};

export function freshSeed(): string {
  return randomBytes(32).toHex();
}

export function reseed(given: string): void {
  seed = given;
  blocks = 0;
  hasState = false;
}

/** SHA-256 over a counter: as good for keys as the seed is secret. */
function fill(bytes: Uint8Array): Uint8Array {
  for (let at = 0; at < bytes.length; at += 32) bytes.set(digest(`${blocks++}`).subarray(0, bytes.length - at), at);
  return bytes;
}

function refill<View extends ArrayBufferView>(view: View): View {
  fill(new Uint8Array(view.buffer, view.byteOffset, view.byteLength));
  return view;
}

function randomUUID(): string {
  const bytes = fill(new Uint8Array(16));
  bytes[6] = (bytes[6] & 0x0f) | 0x40;
  bytes[8] = (bytes[8] & 0x3f) | 0x80;
  return bytes.toHex().replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

function below(span: number): number {
  for (;;) {
    const drawn = fill(new Uint8Array(6)).reduce((sum, byte) => sum * 256 + byte, 0);
    if (drawn < 2 ** 48 - (2 ** 48 % span)) return drawn % span;
  }
}

/** Each real function still runs, to check its arguments, and its value is then replaced. */
function seedNodeCrypto(module: NodeCrypto): void {
  const { randomBytes, randomInt } = module;
  const answer = <Value>(value: Value, done?: Done<Value>): Value | void =>
    done ? process.nextTick(done, null, value) : value;
  Object.assign(module, {
    randomUUID,
    randomBytes: (count: number, done?: Done<Buffer>) => answer(refill(randomBytes(count)), done),
    randomInt(...given: (number | Done<number> | undefined)[]) {
      const done = given.find((value) => typeof value === "function");
      const bounds = given.filter((value) => value !== undefined && value !== done) as number[];
      const [least, limit] = bounds.length > 1 ? bounds : [0, bounds[0]];
      randomInt(least, limit);
      return answer(least + below(limit - least), done);
    },
  });
}

/** Has `crypto` follow the seed too. Otherwise it is Deno's own. */
export function seedCrypto(): void {
  if (isCryptoSeeded) return;
  isCryptoSeeded = true;
  Object.assign(webCrypto, { getRandomValues: (view: Uint8Array) => refill(realRandomValues(view)), randomUUID });
  if (nodeCrypto) seedNodeCrypto(nodeCrypto);
}

/** `node:crypto` is slow to load, so it is seeded only if the code asks for it. */
export function noticeNodeCrypto(module: object): void {
  if (nodeCrypto) return;
  nodeCrypto = module as NodeCrypto;
  if (isCryptoSeeded) seedNodeCrypto(nodeCrypto);
}
