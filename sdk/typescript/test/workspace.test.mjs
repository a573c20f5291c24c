import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { attach, Client, ENGINES, fails, program, Sandbox } from "./support.mjs";

const EDIT = "open('/project/a', 'w').write('new\\n'); open('/project/.envrc', 'w').close(); x = 42";
const names = (changes) => changes.map(({ path }) => path);

for (const engine of ENGINES) {
  test(`changes are reviewed on ${engine}`, async () => {
    const path = mkdtempSync("project-");
    writeFileSync(join(path, "a"), "old\n");
    const box = await Sandbox.open({ engine, allowedFiles: [{ path, guest: "/project", mode: "review" }] });
    (await box.run(EDIT)).check();
    assert.deepEqual(names((await box.changes()).filter(({ caution }) => caution)), ["/project/.envrc"]);
    assert.match(await box.diff("a"), /-old\n\+new\n/);
    assert.equal(readFileSync(join(path, "a"), "utf8"), "old\n");
    assert.deepEqual(names(await box.apply()), ["/project/a"]);
    assert.equal(readFileSync(join(path, "a"), "utf8"), "new\n");
    await fails(box.discard(["a"]), "not_found");
    assert.equal((await box.close()).execution.changes, box.id);
  });

  test(`a persistent sandbox goes on, on ${engine}`, async () => {
    const box = await Sandbox.open({ engine, persist: true });
    await box.run("x = 42; open('note', 'w').write('kept')");
    await box.close();
    const again = await attach(box.id);
    assert.deepEqual([box.resumed, again.resumed, (await again.run("x")).result], [null, "memory", 42]);
    await again.pause();
    const elsewhere = `const box = await cloche.attach("${box.id}"); console.log(await box.readFile("note", "utf8")); await box.delete()`;
    assert.equal(await program(elsewhere), "kept");
    await fails(attach(box.id), "not_found");
  });

  test(`the same on a supervisor, on ${engine}`, async () => {
    const client = new Client();
    const box = await client.Sandbox.open({ engine, persist: true });
    (await box.run(EDIT)).check();
    await box.close();
    assert.equal((await client.listSandboxes()).find(({ sandboxId }) => sandboxId === box.id).state, "paused");
    const again = await client.attach(box.id);
    assert.deepEqual([again.resumed, (await again.run("x")).result], ["memory", 42]);
    assert.match(await again.diff(), /\+new\n/);
    await fails(again.apply("b"), "not_found");
    assert.equal((await again.discard()).length, 2);
    assert.deepEqual(await again.changes(), []);
    await again.delete();
    await assert.rejects(client.attach(box.id));
  });
}
