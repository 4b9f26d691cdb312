// ioredis against three silos. The arguments are their URLs.
// @ts-check

import assert from "node:assert/strict";
import { Redis } from "ioredis";

/** @type {Redis[]} */
const clients = process.argv.slice(2).map((url) => new Redis(`${url}/3`, { connectionName: "app" }));
const [writer, reader, third] = clients;

for (let n = 0; n < 200; n++) {
  await writer.set("k", n, "EX", 1000);
  assert.equal(await reader.get("k"), String(n));
}
const blob = Buffer.alloc(1 << 20, "\r\n\0");
await writer.set("blob", blob);
assert.deepEqual(await reader.getBuffer("blob"), blob);
await writer.hset("session", { user: "ada", visits: 1 });
assert.deepEqual(await reader.hgetall("session"), { user: "ada", visits: "1" });

const pipeline = writer.pipeline();
for (let n = 0; n < 5000; n++) pipeline.set(`item:${n}`, n).get(`item:${n}`);
assert.deepEqual((await pipeline.exec())?.at(-1), [null, "4999"]);
const pages = await reader.scanStream({ match: "item:*", count: 500 }).toArray();
assert.equal(new Set(pages.flat()).size, 5000);

assert.deepEqual(await writer.multi().incr("n").get("n").exec(), [[null, 1], [null, "1"]]);
await reader.watch("n");
await writer.incr("n");
assert.equal(await reader.multi().incr("n").exec(), null);

const [status, ticket] = /** @type {string[]} */ (await reader.call("CACHE.GET", "user:1"));
assert.equal(status, "miss");
assert.equal(await third.call("CACHE.FILL", "user:1", ticket, "ada"), 1);
assert.deepEqual(await writer.call("CACHE.GET", "user:1"), ["hit", "ada"]);
await Promise.all(clients.map((client) => client.quit()));
