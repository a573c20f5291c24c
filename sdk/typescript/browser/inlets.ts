/** The three ways in which a guest, which blocks, gets its replies from a page, which cannot. */

import { type Bytes, type Fields, join, writeFields } from "./frames";
import { Answer, type Host, Notice, openSupervisor } from "./host";
import { Count, MAX_UNREAD, type Order, type Provisions, type Shared, sourceKey } from "./messages";
import { report, sleep } from "./outlet";

type Piece = Uint8Array | undefined;

export interface Inlet {
  /** Returns a promise only to an init that suspends. */
  wait(milliseconds: number): Piece | Promise<Piece>;
  /** It is shown all that the init sends while the guest runs. */
  overhear?(frames: Bytes): void;
}

function byMailbox({ counts, mailbox }: Shared): Inlet {
  return {
    wait(milliseconds) {
      Atomics.wait(counts, Count.InMailbox, 0, milliseconds);
      const length = Atomics.load(counts, Count.InMailbox);
      if (!length) return undefined;
      const piece = mailbox.slice(0, length);
      Atomics.store(counts, Count.InMailbox, 0);
      report("taken");
      return piece;
    },
  };
}

const LONGEST_TIMER = 2 ** 31 - 1;

function bySuspending(): Inlet {
  let arrived: Piece;
  let wake: (() => void) | undefined;
  onmessage = ({ data }: MessageEvent<Bytes>) => {
    arrived = data;
    wake?.();
  };
  return {
    async wait(milliseconds) {
      if (!arrived) {
        let timer;
        await new Promise<void>((resolve) => {
          timer = setTimeout((wake = resolve), Math.min(milliseconds, LONGEST_TIMER));
        });
        clearTimeout(timer);
      }
      const piece = arrived;
      arrived = undefined;
      if (piece) report("taken");
      return piece;
    },
  };
}

/**
 * With no way to wait, there are no tools, and every other reply can be known here. So a second supervisor, in this
 * Worker, hears the same calls as the page's and gives the same replies.
 */
async function byMirror(module: WebAssembly.Module, { opening, compiled }: Provisions): Promise<Inlet> {
  const notices: [Notice, Fields][] = [];
  const mirror: Host = await openSupervisor(module, notices);
  const replies: Bytes[] = [];
  let unread = 0;
  const missing = writeFields(
    "TypeScript that is not among the request's files needs a page that is cross-origin isolated, or a browser with JSPI",
    "give it in files",
  );

  function act(): void {
    for (const [notice, fields] of notices) {
      if (notice === Notice.Reply) {
        replies.push(fields.rest);
        unread += fields.rest.length;
      } else if (notice === Notice.Rust) {
        mirror.given(writeFields("")).run_answer(0, Answer.Done);
      } else if (notice === Notice.Compile) {
        const call = fields.number();
        const found = compiled.get(sourceKey(fields.text(), fields.text()));
        const [answer, bytes] = found?.[fields.number() ? "map" : "code"] ?? [Answer.Missing, missing];
        mirror.given(bytes).run_answer(call, answer);
      }
    }
    notices.length = 0;
    if (unread > MAX_UNREAD) throw new Error("the code calls the host without reading its replies");
  }

  mirror.given(opening).run_open(false);
  act();
  return {
    overhear(frames) {
      mirror.given(frames).run_hear();
      act();
    },
    wait(milliseconds) {
      unread = 0;
      if (replies.length) return join(replies.splice(0));
      sleep(milliseconds);
    },
  };
}

export async function openInlet(host: WebAssembly.Module, { shared, provisions }: Order): Promise<Inlet> {
  return shared ? byMailbox(shared) : provisions ? byMirror(host, provisions) : bySuspending();
}
