// node-redis against three silos. The arguments are their URLs.
// @ts-check

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { createClient, WatchError } from "redis";

/** @type {string[]} */
const urls = process.argv.slice(2);

for (const RESP of /** @type {const} */ ([2, 3])) {
  const clients = urls.map((url) => createClient({ url, RESP, database: 2, name: "app" }));
  const [writer, reader] = await Promise.all(clients.map((client) => client.connect()));
  await writer.flushDb();
  for (let n = 0; n < 200; n++) {
    await writer.set("k", String(n), { expiration: { type: "EX", value: 1000 } });
    assert.equal(await reader.get("k"), String(n));
  }
  await writer.hSet("session", { user: "ada", visits: 1 });
  assert.deepEqual({ ...(await reader.hGetAll("session")) }, { user: "ada", visits: "1" });

  await Promise.all(Array.from({ length: 5000 }, (_, n) => writer.set(`item:${n}`, "v")));
  /** @type {Set<string>} */
  const seen = new Set();
  for await (const keys of reader.scanIterator({ MATCH: "item:*", COUNT: 500 })) {
    keys.forEach((key) => seen.add(key));
  }
  assert.equal(seen.size, 5000);

  assert.deepEqual(await writer.multi().incr("n").get("n").exec(), [1, "1"]);
  await reader.watch("n");
  await writer.incr("n");
  await assert.rejects(reader.multi().incr("n").exec(), WatchError);
  await Promise.all(clients.map((client) => client.close()));
}

const writer = await createClient({ url: urls[0] }).connect();
const cached = await createClient({ url: urls[2], RESP: 3, clientSideCache: { maxEntries: 100 } }).connect();
for (let n = 0; n < 50; n++) {
  await writer.set("price", String(n));
  const deadline = Date.now() + 60_000;
  while ((await cached.get("price")) !== String(n)) {
    assert.ok(Date.now() < deadline, "the invalidation never came");
    await sleep(1);
  }
  assert.equal(await cached.get("price"), String(n));
}
assert.ok((cached.clientSideCache?.stats().hitCount ?? 0) > 0, "nothing was cached");
await Promise.all([writer.close(), cached.close()]);
