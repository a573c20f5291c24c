import assert from "node:assert/strict";
import { Blob } from "node:buffer";
import { randomBytes } from "node:crypto";
import { createReadStream, mkdtempSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { PassThrough, Readable } from "node:stream";
import { buffer } from "node:stream/consumers";

import { ENGINES, fails, program, testBoth } from "./support.mjs";

const MEGABYTE = 2 ** 20;

function* reusing(bytes, size) {
  const chunk = Buffer.alloc(size);
  for (let at = 0; at < bytes.length; at += size) yield chunk.subarray(0, bytes.copy(chunk, 0, at));
}

for (const engine of ENGINES) {
  testBoth(`streams and file operations on ${engine}`, async (open) => {
    const bytes = randomBytes(2.5 * MEGABYTE);
    const box = await open({ engine, disk: "16MB", files: { "given/large": bytes, small: "s" } });
    assert.ok(bytes.equals(await box.readFile("given/large")));
    const [readable, web] = [Readable.from([bytes]), Readable.toWeb(Readable.from([bytes]))];
    for (const source of [readable, web, new Blob([bytes]), reusing(bytes, 1000), box.readChunks("given/large")]) {
      await box.writeFile("a b/?é", source);
      assert.ok(bytes.equals(await buffer(box.readChunks("a b/?é"))));
      await box.writeFile("a b/?é", []);
    }
    assert.deepEqual(await buffer(box.readChunks("a b/?é")), Buffer.alloc(0));

    const folder = mkdtempSync("local");
    await box.download("given/large", `${folder}/copy`);
    await fails(box.download("missing", `${folder}/copy`), "ENOENT");
    assert.deepEqual([readdirSync(folder), bytes.equals(readFileSync(`${folder}/copy`))], [["copy"], true]);
    writeFileSync(`${folder}/note`, "text");
    await box.upload(`${folder}/note`);

    const calls = [box.makeFolder("d/e"), box.makeFolder("d"), box.move("note", "d/"), box.move("d/note", "d/&=")];
    assert.deepEqual(await Promise.all(calls), [true, false, undefined, undefined]);
    const { name, type, size, target } = await box.stat("d/&=");
    assert.deepEqual([name, type, size, target], ["&=", "file", 4, null]);
    (await box.run("import os; os.symlink('d', 'link')")).check();
    assert.equal((await box.stat("link")).target, "d");
    assert.equal((await box.stat("link", { followLink: true })).type, "folder");
    await box.remove("d");
    for (const call of [() => box.stat("d"), () => box.remove("d"), () => box.readChunks("d").next()]) {
      await fails(call(), "ENOENT");
    }
    await fails(open({ engine, disk: "1MB", files: { bytes } }), "invalid_request");
  });
}

testBoth("a stream that fails leaves the old file", async (open) => {
  const box = await open({ disk: "4MB", files: { old: "old" } });
  function* endless(then) {
    for (let count = 0; ; count++) yield count === 2 && then ? then() : Buffer.alloc(MEGABYTE);
  }
  await fails(box.writeFile("old", endless()), "ENOSPC");
  await fails(box.writeFile("old/beneath", endless()), "ENOTDIR");
  await fails(
    box.writeFile(
      "old",
      endless(() => 5),
    ),
    "invalid_request",
  );
  await assert.rejects(
    box.writeFile(
      "old",
      endless(() => JSON.parse("{")),
    ),
    SyntaxError,
  );
  await assert.rejects(box.writeFile("old", createReadStream("missing")), { code: "ENOENT", syscall: "open" });

  const [stalled, control] = [new PassThrough(), new AbortController()];
  const writing = box.writeFile("old", stalled, { signal: control.signal });
  stalled.write(Buffer.alloc(2 * MEGABYTE));
  assert.equal((await box.exec("cat old")).stdout, "old");
  control.abort();
  await fails(writing, "cancelled");
  assert.deepEqual([stalled.destroyed, await box.readFile("old", "utf8")], [true, "old"]);
});

testBoth("a large file takes little memory", async (_, kind) => {
  const body = `const box = await ${kind}.open({ engine: "process", disk: "400MB" });
    const chunk = Buffer.alloc(1e6, 1);
    const before = process.resourceUsage().maxRSS;
    await box.writeFile("large", Array(300).fill(chunk));
    let size = 0;
    for await (const piece of box.readChunks("large")) size += piece.length;
    await box.close();
    console.log(size, Math.round((process.resourceUsage().maxRSS - before) / 1024));`;
  const [size, megabytes] = (await program(body)).split(" ").map(Number);
  assert.equal(size, 3e8);
  assert.ok(megabytes < 150, `it took ${megabytes} MB`);
});

testBoth("watching", async (open) => {
  const box = await open();
  await box.makeFolder("src/deep");
  const watch = await box.watch("src", { recursive: true });
  await fails(watch.read({ timeout: 10 }), "timeout");
  await fails(watch.read({ signal: AbortSignal.timeout(10) }), "cancelled");
  await box.exec("mkdir src/deep/a src/b");
  assert.deepEqual(await watch.read(), { kind: "created", path: "/sandbox/src/deep/a" });
  for await (const { path } of watch) if (path === "/sandbox/src/b") break;
  assert.equal(await watch.read(), null);

  const control = new AbortController();
  const watches = [
    box.watch("src"),
    box.watch("src", { signal: control.signal }),
    box.watch("src/b"),
    box.watch("/tmp"),
  ];
  const [closed, aborted, removed, last] = await Promise.all(watches);
  const ends = [closed.read(), fails(aborted.read(), "cancelled"), last.read()];
  await closed[Symbol.asyncDispose]();
  control.abort();
  await Promise.all(ends.slice(0, 2));
  await box.remove("src/b");
  for await (const { path } of removed) assert.equal(path, "/sandbox/src/b");
  await fails(box.watch("missing"), "ENOENT");
  await box.close();
  assert.deepEqual(await Promise.all(ends), [null, undefined, null]);
});
