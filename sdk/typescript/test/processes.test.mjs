import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { buffer, text } from "node:stream/consumers";
import { test } from "node:test";

import { Client, fails, gate, opened, program, readUntil, refused, testBoth } from "./support.mjs";

const AWAIT = (name) => `until [ -e ${name} ]; do sleep 0.01; done`;

testBoth("input, output and endings", async (open) => {
  const box = await open();
  const cat = await box.spawn(["cat"]);
  assert.deepEqual([cat.command, cat.pty, cat.pid > 0], [["cat"], false, true]);
  const large = randomBytes(3 * 2 ** 20);
  const pieces = [large, ...Array.from({ length: 20 }, (_, n) => Buffer.from(`${n} `))];
  const [echoed] = await Promise.all([buffer(cat), ...pieces.map((piece) => cat.write(piece)), cat.closeStdin()]);
  assert.ok(echoed.equals(Buffer.concat(pieces)));
  assert.deepEqual([(await cat.read()).length, cat.offset, cat.dropped], [0, echoed.length, 0]);
  assert.equal((await cat.wait()).execution.exitCode, 0);
  await fails(cat.write("late"), "EPIPE");
  await cat.kill();

  const both = await box.spawn("echo $A; read; pwd >&2; exit 3", { env: { A: "é" }, cwd: "/tmp" });
  assert.deepEqual(await both.readChunk(), { stream: "stdout", data: Buffer.from("é\n"), dropped: 0 });
  await both.write("\n");
  for await (const { stream, data } of both.chunks()) assert.deepEqual([stream, `${data}`], ["stderr", "/tmp\n"]);
  const { stdout, stderr, execution } = await both.wait();
  assert.deepEqual([stdout, stderr, execution.exitCode], ["é\n", "/tmp\n", 3]);
  assert.equal(await text(await box.process(both.id)), "é\n/tmp\n");

  const late = await box.spawn("sleep 100", { timeout: 50 });
  assert.equal((await late.wait()).error.errorType, "timeout");
  const [signalled, disposed] = [await box.spawn(["sleep", "100"]), await box.spawn(["sleep", "100"])];
  const ids = async (options) => (await box.processes(options)).map((each) => each.id);
  assert.deepEqual(await ids(), [signalled.id, disposed.id]);
  await signalled.kill("SIGTERM");
  assert.equal((await signalled.wait()).execution.exitCode, 143);
  await disposed[Symbol.asyncDispose]();
  assert.deepEqual([await ids(), (await ids({ ended: true })).length], [[], 5]);

  await fails(box.process(999), "not_found");
  await assert.rejects(box.spawn("ls", { onStdout() {} }), /for await/);
  const mistakes = [box.process("../1"), box.spawn(5), cat.kill("TERM"), cat.resize(-1, 2.5), cat.write(5)];
  await Promise.all(
    [...mistakes, cat.read(5), cat.wait({ timeout: "soon" })].map((each) => fails(each, "invalid_request")),
  );
});

testBoth("a terminal", async (open) => {
  const box = await open();
  const shell = await box.spawn(["bash", "--norc"], { pty: true, columns: 100, rows: 30 });
  await shell.write("stty size\n");
  await readUntil(shell, /30 100\r\n/);
  void shell.resize(120, 40);
  void shell.write("stty size; sh -c 'echo sle''eping; exec sleep 100'\n");
  await readUntil(shell, /40 120\r\nsleeping/);
  await shell.write("\x03");
  await readUntil(shell, /\^C/);
  await shell.write("exit\n");
  assert.equal((await shell.wait()).execution.exitCode, 130);
  assert.match((await box.exec("tty", { pty: true })).stdout, /^\/dev\/pts/);
});

testBoth("waits end by a timeout or a signal, lose nothing, and hold nothing up", async (open) => {
  const box = await open();
  const [cat, control] = [await box.spawn(["cat"]), new AbortController()];
  const { signal } = control;
  const waits = Array.from({ length: 12 }, () => [cat.wait({ signal }), cat.read({ signal })]).flat();
  await fails(cat.read({ timeout: 20 }), "timeout");
  await fails(cat.wait({ timeout: "0.02s" }), "timeout");
  assert.deepEqual([(await box.run("1")).result, (await box.exec("echo 2")).stdout], [1, "2\n"]);
  control.abort();
  await Promise.all(waits.map((each) => fails(each, "cancelled")));
  await fails(cat.read({ timeout: 0 }), "timeout");
  await cat.write("kept");
  assert.equal(`${await cat.read()}`, "kept");

  const deaf = await box.spawn(["sleep", "100"]);
  const stuck = fails(deaf.write(Buffer.alloc(8e6)), "EPIPE");
  await deaf.kill();
  await stuck;

  const [rest, ended] = [text(cat), cat.wait()];
  await box.close();
  assert.deepEqual([await rest, (await ended).error.errorType], ["", "sandbox_gone"]);
  await cat.kill();
  assert.equal((await cat.read()).length, 0);
});

testBoth("commands run beside a run and each other, after the files before them", async (open) => {
  const box = await open();
  const running = box.run("import os, time\nwhile not os.path.exists('b'): time.sleep(0.01)\n1");
  const first = box.exec(`${AWAIT("a")}; touch b`);
  const calls = [box.writeFile("large", Buffer.alloc(2e7)), box.move("large", "moved")];
  const second = box.exec("wc -c < moved; touch a");
  const last = box.exec(`${AWAIT("b")}; echo last`);
  await Promise.all([...calls, box.close()]);
  assert.deepEqual([(await running).result, (await first).success], [1, true]);
  assert.deepEqual([(await second).stdout, (await last).stdout], ["20000000\n", "last\n"]);
});

testBoth("restart, background and totalCpu", async (open) => {
  const box = await open({ background: true, totalCpu: 300 });
  const cat = await box.spawn(["cat"]);
  const lost = await box.run("import os; open('kept', 'w').close(); os._exit(1)");
  assert.equal(lost.execution.state, "lost");
  const [, found] = await Promise.all([box.restart(), box.run("import os; os.path.exists('kept')")]);
  assert.equal(found.result, true);
  await cat.write("still");
  await readUntil(cat, /still/);
  assert.equal((await (await box.spawn("while :; do :; done")).wait()).error.errorType, "cpu_limit");
  await refused(box.run("1", { background: true }), /Sandbox\.open/);
});

testBoth("only a call that is waiting keeps the program running", async (_, kind) => {
  const body = `const box = await ${kind}.open({ engine: "process" });
    const child = await box.spawn("sleep 0.2; echo late; head -c 9000000 /dev/zero > large; echo made; sleep 100");
    globalThis.kept = [await box.watch("/tmp"), box.readChunks("large")];
    let text = "";
    for await (const bytes of child) if ((text += bytes).includes("made")) break;
    await kept[1].next();
    console.log(text);`;
  assert.equal(await program(body), "late\nmade");
  const exiting = `const box = await ${kind}.open({ engine: "process" });
    const child = await box.spawn("sleep 100");
    child.read(), child.wait(), child.write(Buffer.alloc(8e6)), (await box.watch()).read();
    await box.exec("true");
    process.exit();`;
  await program(exiting);
});

test("another client takes a process over", async (t) => {
  const box = await opened(t, { engine: "process" }, new Client().Sandbox);
  const cat = await box.spawn(["cat"]);
  await cat.write("first ");
  const [same] = await (await new Client().attach(box.id)).processes();
  await Promise.all([same.write("second"), same.closeStdin()]);
  assert.equal(await text(same), "first second");
});

test("a listener can talk to a process", async (t) => {
  const box = await opened(t, { engine: "process" });
  const [cat, heard] = [await box.spawn(["cat"]), gate()];
  const onStdout = async (line) => (await cat.write(line), heard.open(`${await cat.read()}`));
  (await box.exec("echo hi", { onStdout })).check();
  assert.equal(await heard.opened, "hi\n");
});
