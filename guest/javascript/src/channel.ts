/** The runner's end of the guest protocol: see docs/protocol.md. */
import { host } from "./host";

export const enum Frame {
  Returned = 2,
  Raised = 3,
  Entering = 4,
  Display = 5,
  Call = 6,
}

export function toBytes(data: string | Uint8Array): Uint8Array {
  return typeof data === "string" ? host.encodeUtf8(data.toWellFormed()) : data;
}

export function sendFields(type: Frame, ...fields: (string | Uint8Array)[]): void {
  const parts = fields.map(toBytes);
  const payload = new Uint8Array(parts.reduce((size, part) => size + 4 + part.length, 0));
  const view = new DataView(payload.buffer);
  let at = 0;
  for (const part of parts) {
    view.setUint32(at, part.length, true);
    payload.set(part, at + 4);
    at += 4 + part.length;
  }
  host.send(type, payload);
}
