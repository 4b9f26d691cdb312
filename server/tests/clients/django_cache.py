"""Django's RedisCache against three silos. The arguments are their URLs.

Given several servers, Django writes through the first and reads through the others.
"""

import sys
import time

import django
from django.conf import settings
from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import cache
from django.http import HttpRequest, HttpResponse
from django.test import RequestFactory
from django.views.decorators.cache import cache_page


def low_level_api() -> None:
    for n in range(200):
        cache.set("profile", {"visits": n})
        assert cache.get("profile") == {"visits": n}
    assert cache.add("n", 1) and not cache.add("n", 2)
    assert (cache.incr("n", 10), cache.decr("n")) == (11, 10)
    assert cache.get_or_set("lazy", lambda: [1, 2]) == [1, 2]
    cache.set_many({"a": 1, "b": "two"}, timeout=1000)
    assert cache.get_many(["a", "b", "c"]) == {"a": 1, "b": "two"}
    cache.delete_many(["a", "b"])
    assert not cache.has_key("a")
    assert cache.touch("n", None) and cache.touch("n", 1)
    deadline = time.monotonic() + 60
    while cache.has_key("n"):
        assert time.monotonic() < deadline, "the key never expired"
        time.sleep(0.05)
    cache.clear()
    assert cache.get("profile") is None


def sessions() -> None:
    session = SessionStore()
    session["user"] = "ada"
    session.save()
    key = session.session_key
    assert SessionStore(key)["user"] == "ada"
    session.flush()
    assert "user" not in SessionStore(key)


def cached_pages() -> None:
    renders: list[str] = []

    @cache_page(1000)
    def view(request: HttpRequest) -> HttpResponse:
        renders.append(request.path)
        return HttpResponse(request.path)

    for path in ["/a", "/b"] * 10:
        assert view(RequestFactory().get(path)).content.decode() == path
    assert renders == ["/a", "/b"]


def main(urls: list[str]) -> None:
    backend = "django.core.cache.backends.redis.RedisCache"
    location = [f"{url}/1" for url in urls]
    settings.configure(CACHES={"default": {"BACKEND": backend, "LOCATION": location}}, ALLOWED_HOSTS=["testserver"])
    django.setup()
    low_level_api()
    sessions()
    cached_pages()


main(sys.argv[1:])
