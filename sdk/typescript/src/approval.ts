/** onApproval, which the library calls as it does a tool. */
import { wrong } from "./request";
import type { Tool } from "./tools";

export interface Payment {
  /** An exact decimal, such as "4.99". */
  amount: string;
  currency: string;
  merchant: string | null;
  wallet: string;
}

/** What onApproval is asked. A plan has no tool, arguments or payment, and its own fields as the library names them. */
export type Approval =
  | { kind: "gate"; runId: string; tool: string; arguments: Record<string, unknown>; payment: Payment | null }
  | { kind: "plan"; tool: null; arguments: null; payment: null; [field: string]: unknown };

/** Only `true` approves. What it throws denies. */
export type Approve = (request: Approval) => boolean | PromiseLike<boolean>;

/** @internal */
export function askerOf(onApproval: Approve): Tool {
  if (typeof onApproval !== "function") throw wrong("onApproval", "a function", onApproval);
  return {
    async run({ run_id: runId, ...subject }: Record<string, unknown>) {
      const request = { tool: null, arguments: null, payment: null, ...subject, ...(runId ? { runId } : {}) };
      return (await onApproval(request as Approval)) === true;
    },
  };
}
