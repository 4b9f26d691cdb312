"""redis-py against three silos. The arguments are their URLs."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import redis
from redis.cache import CacheConfig


def data(writer: redis.Redis, reader: redis.Redis) -> None:
    writer.flushall()
    for n in range(200):
        writer.set("k", n, ex=1000)
        assert reader.get("k") == b"%d" % n
    assert 0 < reader.ttl("k") <= 1000
    blob = bytes(range(256)) * 4096
    writer.set("blob", blob)
    assert reader.get("blob") == blob

    writer.hset("session", mapping={"user": "ada", "visits": 1})
    assert writer.hincrbyfloat("session", "visits", 0.5) == 1.5
    assert reader.hgetall("session") == {b"user": b"ada", b"visits": b"1.5"}
    assert dict(reader.hscan_iter("session", match="u*")) == {b"user": b"ada"}

    pipeline = writer.pipeline(transaction=False)
    for n in range(5000):
        pipeline.set(f"item:{n}", n)
    assert all(pipeline.execute())
    assert len(set(reader.scan_iter("item:*", count=500))) == 5000

    assert reader.info()["role"] == "master"
    assert reader.info("keyspace")["db0"]["keys"] == reader.dbsize() == 5003
    assert reader.config_get("databases") == {"databases": "16"}
    assert reader.command()["mset"]["step_count"] == 2


def optimistic_counter(clients: list[redis.Redis]) -> None:
    def add_one(pipeline: redis.client.Pipeline) -> None:
        value = int(pipeline.get("counter") or 0)
        pipeline.multi()
        pipeline.set("counter", value + 1)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda client: client.transaction(add_one, "counter"), clients * 20))
    assert clients[1].get("counter") == b"60"


def client_side_cache(writer: redis.Redis, url: str) -> None:
    cached = redis.Redis.from_url(url, protocol=3, cache_config=CacheConfig())
    observer = redis.Redis.from_url(url)
    for n in range(50):
        writer.set("price", n)
        deadline = time.monotonic() + 60
        while cached.get("price") != b"%d" % n:
            assert time.monotonic() < deadline, "the invalidation never came"
    before = observer.info("stats")["keyspace_hits"]
    assert all(cached.get("price") == b"49" for _ in range(100))
    assert observer.info("stats")["keyspace_hits"] - before < 10, "nothing was cached"


def main(urls: list[str]) -> None:
    for protocol in (2, 3):
        clients = [redis.Redis.from_url(url, protocol=protocol, client_name="app") for url in urls]
        data(clients[0], clients[1])
        optimistic_counter(clients)
    client_side_cache(redis.Redis.from_url(urls[0]), urls[2])


main(sys.argv[1:])
