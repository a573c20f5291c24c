import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:net";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

import { fails, node, program, testBoth } from "./support.mjs";

/** It answers only once the client has finished sending. */
const ECHO = `import contextlib, socket
listener = socket.create_server(("127.0.0.1", 8000))
while True:
    with contextlib.suppress(OSError), listener.accept()[0] as line, line.makefile("rb") as file:
        line.sendall(file.read())`;

const dial = (url, host = "127.0.0.1") => connect({ host, port: new URL(url).port, allowHalfOpen: true });
const echo = (url, bytes, host) => buffer(dial(url, host).end(bytes));

async function untilRefused(url) {
  while ((await echo(url, "x").catch((error) => error.code)) !== "ECONNREFUSED") await sleep(10);
}

testBoth("a port carries TCP until it is unexposed", async (open) => {
  const box = await open({ ports: ["8000-8001"] });
  const [url] = await Promise.all([box.expose(8000), box.spawn(["python3", "-c", ECHO])]);
  assert.match(url, /^http:\/\/127\.0\.0\.1:\d+$/);
  assert.equal(await box.expose(8000), url);
  const bytes = randomBytes(5e6);
  for (const echoed of await Promise.all([1, 2, 3].map(() => echo(url, bytes)))) assert.ok(bytes.equals(echoed));

  await fails(box.expose(9000), "denied");
  await fails(box.expose("http"), "invalid_request");
  await fails(box.expose(8001, { timeout: 20 }), "timeout");
  await fails(box.expose(8001, { signal: AbortSignal.timeout(20) }), "cancelled");

  const held = dial(url);
  await once(held, "connect");
  const ended = buffer(held).catch(() => "");
  await box.unexpose(8000);
  assert.equal((await ended).length, 0);
  await untilRefused(url);
  const again = await box.expose(8000);
  assert.equal(`${await echo(again, "again")}`, "again");
  await box.close();
  await untilRefused(again);
  await box.unexpose(8000);
});

testBoth("another user cannot connect", async (open, _, t) => {
  if (process.geteuid() !== 0) return t.skip("only root can be another user");
  const box = await open();
  await box.spawn(["python3", "-c", ECHO]);
  const { port } = new URL(await box.expose(8000));
  const script = `net.connect(${port}, "127.0.0.1").on("error", () => {}).end("hi").pipe(process.stdout)`;
  const as = (user) => node(["-e", `process.setuid(${user}); ${script}`]);
  assert.deepEqual(await as(54321), { status: 0, stdout: "", stderr: "" });
  assert.equal((await as(0)).stdout, "hi");
});

testBoth("fetch reaches a server, which does not keep the program running", async (_, kind) => {
  const body = `const box = await ${kind}.open({ engine: "process", files: { "index.html": "hello" } });
    await box.spawn("python3 -m http.server -p HTTP/1.1 8000");
    console.log(await (await fetch(await box.expose(8000))).text());`;
  assert.equal(await program(body), "hello");
});

testBoth("exposing a port of a frozen sandbox warns", async (open) => {
  const box = await open({ background: false });
  await box.run("import socket; listener = socket.create_server(('127.0.0.1', 8000))");
  const [[warning]] = await Promise.all([once(process, "warning"), box.expose(8000)]);
  assert.match(warning.message, /frozen between calls.*background: true/);
});
