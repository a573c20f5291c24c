/** Listeners on this machine's loopback for the ports of a supervisor's sandboxes. Each connection gets a tunnel. */
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import type * as Net from "node:net";
import { endianness } from "node:os";

import type { Endpoint } from "./endpoint";
import { ask } from "./exchange";

/** The port is no longer exposed, or the token or the sandbox has ended. */
const FINAL = ["unauthorized", "not_found", "sandbox_gone"];
/** A table that changes while it is read can leave a row out. */
const TABLE_READS = 3;

/** As /proc/net writes an address, which is in words of this machine's byte order. */
function inTableForm(bytes: number[], port: number): string {
  const address = Buffer.from(bytes);
  const words = (endianness() === "LE" ? address.swap32() : address).toString("hex");
  return `${words}:${port.toString(16).padStart(4, "0")}`.toUpperCase();
}

/** Who made the other end. Only Linux tells, and only while that is still open. */
async function findUser({
  remoteAddress = "",
  remotePort = 0,
  localPort = 0,
}: Net.Socket): Promise<number | undefined> {
  const theirs = remoteAddress.split(".").map(Number);
  if (theirs.length !== 4) return undefined;
  const prefixes = { tcp: [], tcp6: [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255] };
  for (let i = 0; i < TABLE_READS; i++) {
    for (const [name, prefix] of Object.entries(prefixes)) {
      const ends = ` ${inTableForm([...prefix, ...theirs], remotePort)} ${inTableForm([...prefix, 127, 0, 0, 1], localPort)} `;
      const table = await readFile(`/proc/self/net/${name}`, "latin1").catch(() => "");
      const rows = table.split("\n").filter((row) => row.includes(ends));
      // A socket that has been closed has no inode, and shows as root's.
      const row = rows.map((each) => each.trim().split(/\s+/)).find((cells) => cells[9] !== "0");
      if (row) return Number(row[7]);
    }
  }
}

async function isCallers(client: Net.Socket): Promise<boolean> {
  if (process.platform !== "linux") return true;
  const user = await findUser(client);
  return user !== undefined && (user === 0 || user === process.geteuid?.());
}

/** This tells the other end that what it has read is not all. */
function reset(client: Net.Socket): void {
  if (client.writableEnded) client.destroy();
  else if (!client.destroyed) client.resetAndDestroy();
}

/** Neither it nor its connections keep Node running, as an embedded sandbox's port does not. */
class Forwarder {
  readonly url: Promise<string>;
  readonly #server: Net.Server;
  readonly #clients = new Set<Net.Socket>();

  constructor(
    readonly endpoint: Endpoint,
    readonly path: string,
    readonly onEnded: () => void,
  ) {
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- a program with no Client does not load it
    const { createServer } = require("node:net") as typeof Net;
    const settings = { allowHalfOpen: true, pauseOnConnect: true, noDelay: true };
    this.#server = createServer(settings, (client) => void this.#serve(client));
    this.#server.on("error", () => {}); // a connection that cannot be accepted is no reason to end the program
    this.url = once(this.#server.listen({ host: "127.0.0.1", port: 0, exclusive: true }), "listening").then(
      () => `http://127.0.0.1:${(this.#server.unref().address() as Net.AddressInfo).port}`,
    );
    this.url.catch(onEnded);
  }

  async #serve(client: Net.Socket): Promise<void> {
    const gone = new AbortController();
    this.#clients.add(client.unref().on("error", () => {}));
    client.once("close", () => (this.#clients.delete(client), gone.abort()));
    if (!(await isCallers(client))) return reset(client);
    const read = (): never => {
      throw new TypeError("not a tunnel");
    };
    const route = { method: "GET", path: this.path, upgrades: true, read } as const;
    const { envelope, made } = await ask(this.endpoint, route, { signal: gone.signal });
    if (envelope.success) return carry(client, made as Net.Socket);
    reset(client);
    if (FINAL.includes(envelope.error.errorType)) this.onEnded();
  }

  close(): void {
    this.url.then(() => this.#server.close()).catch(() => {});
    for (const client of this.#clients) reset(client);
  }
}

function carry(client: Net.Socket, tunnel: Net.Socket): void {
  tunnel.allowHalfOpen = true;
  tunnel.setTimeout(0).setNoDelay(true).unref();
  tunnel.on("error", () => reset(client));
  if (client.destroyed) return void tunnel.destroy();
  // After an orderly end, the tunnel may still have the client's last bytes to send.
  client.once("close", () => (tunnel.writableEnded && tunnel.readableEnded ? undefined : tunnel.destroy()));
  client.pipe(tunnel).pipe(client);
}

export class Forwarders {
  /** By the route of the port. */
  readonly #open = new Map<string, Forwarder>();

  constructor(readonly endpoint: Endpoint) {}

  urlOf(path: string): Promise<string> {
    let forwarder = this.#open.get(path);
    if (!forwarder) {
      forwarder = new Forwarder(this.endpoint, path, () => this.#open.get(path) === forwarder && this.stop(path));
      this.#open.set(path, forwarder);
    }
    return forwarder.url;
  }

  /** Closes the listeners of the ports at or beneath that route. */
  stop(path: string): void {
    for (const [each, forwarder] of this.#open) {
      if (!`${each}/`.startsWith(`${path}/`)) continue;
      this.#open.delete(each);
      forwarder.close();
    }
  }
}
