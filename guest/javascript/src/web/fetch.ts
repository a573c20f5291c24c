/** `fetch`, which asks the host. */
import { call } from "../calls";

export async function fetch(address: unknown, options: { method?: string } = {}): Promise<unknown> {
  return call({ kind: "http", method: options.method ?? "GET", url: String(address) });
}
