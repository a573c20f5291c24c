/** The Worker of one sandbox: it is set up, runs one guest, reports, and closes. */

import type { Bytes } from "./frames";
import { type Guest, Interpreter, Module, Refusal } from "./guests";
import { Fault, Init, STOP } from "./init";
import { Ending } from "./host";
import { openInlet } from "./inlets";
import { jspi, type Order, type Setup } from "./messages";
import { Outlet, report } from "./outlet";

const nextMessage = <Message>(): Promise<Message> =>
  new Promise((resolve) => (onmessage = ({ data }: MessageEvent<Message>) => resolve(data)));
const read = async (blob: Blob): Promise<Bytes> => new Uint8Array(await blob.arrayBuffer());

function judge(error: unknown, guest: Guest): [Ending, string] {
  if (error instanceof Refusal) return [error.ending, error.message];
  if (error === STOP) return [Ending.Finished, ""];
  if (error instanceof Fault || !(error instanceof Error)) throw error;
  if (guest.wasRefusedMemory) return [Ending.Memory, ""];
  const isTooDeep = /call stack|recursion/i.test(error.message);
  return [Ending.Trapped, isTooDeep ? "call stack exhausted" : error.message.replace(/^WebAssembly\.\w+\(\): /, "")];
}

async function serve(): Promise<void> {
  const { kind, host, snapshot } = await nextMessage<Setup>();
  const init = new Init(!self.crossOriginIsolated && !!jspi.Suspending);
  await init.open(host, snapshot && (await read(snapshot.pack)), kind !== "wasm");
  const guest = snapshot
    ? new Interpreter(init, snapshot.module, await read(snapshot.image), snapshot.language)
    : new Module(init);
  if (guest instanceof Interpreter) await guest.load();
  report("ready");

  const order = await nextMessage<Order>();
  init.outlet = new Outlet(order.shared);
  init.inlet = await openInlet(host, order);
  const refusal = await guest.load(order).catch((error: unknown) => {
    if (error instanceof Refusal) return error;
    throw error;
  });
  init.start(order.frames);
  const [ending, detail] = await (refusal ? Promise.reject(refusal) : guest.run(order)).then(
    (ending): [Ending, string] => [ending, ""],
    (error: unknown) => judge(error, guest),
  );
  init.end(ending, detail, init.pages - guest.warmPages);
}

serve()
  .catch((error: unknown) => report({ fault: error instanceof Error ? error.message : String(error) }))
  .finally(close);
