// Usage: node post.mjs URL... Posts to each with node:https and with fetch.
import https from "node:https";
import process from "node:process";
import { text } from "node:stream/consumers";

const options = { method: "POST", headers: { Authorization: `Bearer ${process.env.KEY}` } };
for (const url of process.argv.slice(2)) {
  const response = await new Promise((done, fail) => https.request(url, options, done).on("error", fail).end("12345"));
  process.stdout.write(await text(response));
  process.stdout.write(await (await globalThis.fetch(url, { ...options, body: "12345" })).text());
}
