/** What a task's sandbox needs to run the top level again to the same state, since a process cannot be copied. */
import { Frame } from "../src/channel";
import { Refusal } from "../src/errors";
import { bytesOf, joinFields, splitFields, textOf, writeFrame } from "./frames";
import { seedCrypto } from "./random";

const MEGABYTE = 1024 * 1024;
const MOST_IN_A_FRAME = 16 * MEGABYTE;
/** A little is kept even before any source names a task, since a module that does may be loaded late. */
const MOST_UNASKED = MEGABYTE;
const MOST_KEPT = 64 * MEGABYTE;
const COST_OF_A_CALL = 128;

export interface Call {
  kind: string;
  fingerprint: string;
  /** These are in milliseconds from the start. */
  sentAt: number;
  answeredAt?: number;
  /** Its index among the replies, if it had one by then. */
  reply?: number;
}

export interface Summary {
  seed: string;
  calls: Call[];
  /** How many times the top level had given the host its state, this time included. */
  stop: number;
  isAtEnd: boolean;
}

const summary: Summary = { seed: "", calls: [], stop: 0, isAtEnd: false };
const open = new Map<number, Call>();
let replies: Uint8Array[] = [];
let isRecording = false;
let mayDeclareTasks = false;
let bound = MOST_KEPT;
let size = 0;
let started = 0;

/** The record counts against the run's memory, and is copied when it is sent. */
export function startRecording(seed: string, ram = Infinity): void {
  summary.seed = seed;
  bound = Math.min(MOST_KEPT, ram / 4);
  started = performance.now();
  isRecording = true;
}

export function stopRecording(): void {
  isRecording = false;
  summary.calls = [];
  replies = [];
  open.clear();
}

export function noticeTopLevelEnded(): void {
  summary.isAtEnd = true;
}

export function noticeSource(source: string): string {
  if (!mayDeclareTasks && /\btask\b/.test(source) && /cloche|capsule/.test(source)) {
    mayDeclareTasks = true;
    seedCrypto();
  }
  return source;
}

/** A task starts by running the top level again, which must not repeat its requests. Only calls can be replayed. */
export function mayHaveTasks(): boolean {
  return mayDeclareTasks;
}

function hasRoomFor(more: number): boolean {
  size += more;
  if (size > (mayDeclareTasks ? bound : MOST_UNASKED)) stopRecording();
  return isRecording;
}

/** The fingerprint only pairs a program's calls with its own earlier ones, so it need not resist forgery. */
export function identify(head: Uint8Array, body: Uint8Array): { id: number; kind: string; fingerprint: string } {
  const { id, ...details } = JSON.parse(textOf(head)) as { id: number; kind: string };
  const hashOf = (bytes: Uint8Array): number => {
    let hash = 0x811c9dc5;
    for (let i = 0; i < bytes.length; i++) hash = Math.imul(hash ^ bytes[i], 0x01000193);
    return hash;
  };
  return { id, kind: details.kind, fingerprint: `${hashOf(bytesOf(JSON.stringify(details)))} ${hashOf(body)}` };
}

export function recordCall(head: Uint8Array, body: Uint8Array): void {
  if (!isRecording || !hasRoomFor(COST_OF_A_CALL)) return;
  const { id, ...identity } = identify(head, body);
  const call = { ...identity, sentAt: performance.now() - started };
  summary.calls.push(call);
  open.set(id, call);
}

export function recordReply(payload: Uint8Array): void {
  if (!isRecording || !hasRoomFor(payload.length)) return;
  const { id } = JSON.parse(textOf(splitFields(payload)[0])) as { id: number };
  const call = open.get(id);
  open.delete(id);
  // A copy, since the code may change or detach the bytes that it is given.
  if (call) Object.assign(call, { answeredAt: performance.now() - started, reply: replies.push(payload.slice()) - 1 });
}

export function sendRecord(): void {
  if (!isRecording) {
    throw new Refusal(
      "task_error",
      "the top level has received too much from the host for its tasks to start from",
      "fetch large data inside a task; the top level may receive a quarter of --ram, up to 64 MB",
    );
  }
  summary.stop++;
  const record = joinFields([bytesOf(JSON.stringify(summary)), ...replies]);
  for (let at = 0; at < record.length; at += MOST_IN_A_FRAME)
    writeFrame(Frame.Record, record.subarray(at, at + MOST_IN_A_FRAME));
}

export function readRecord(record: Uint8Array): Summary & { replies: Uint8Array[] } {
  const [text, ...rest] = splitFields(record);
  return { ...(JSON.parse(textOf(text)) as Summary), replies: rest };
}
