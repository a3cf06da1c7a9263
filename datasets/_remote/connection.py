"""One HTTP request, with no second try and no redirect."""

from __future__ import annotations

import contextlib
import contextvars
import email.utils
import logging
import re
import time
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import Any

from multiled.datasets._remote.fetches import CONCURRENT_REQUESTS

_CONNECT_SECONDS, _READ_SECONDS = 10, 30
_ERROR_BYTES = 4096
# A request that does not say what it accepts may be taken for a robot's.
_HEADERS = {"User-Agent": "multiled", "Accept": "*/*"}
_is_ours = contextvars.ContextVar("is_ours", default=False)

# urllib3 logs each address with its query, which may be a secret.
for _logger in ("urllib3.connection", "urllib3.connectionpool"):
    logging.getLogger(_logger).addFilter(lambda _: not _is_ours.get())


class Fault(Exception):  # noqa: N818 (it never reaches a user)
    """Why a request failed, as a status or a word. It has no text, which could quote an address."""

    def __init__(self, kind: int | str, headers: Mapping[str, str] | None = None, code: str = ""):
        self.kind, self.headers = kind, headers or {}
        self.code = code  # a bucket's own name for the error

    @classmethod
    def of(cls, response: Any) -> Fault:
        code = re.search(rb"<Code>(\w{1,50})</Code>", response.read(_ERROR_BYTES))
        return cls(response.status, response.headers, code[1].decode() if code else "")

    def seconds_to_wait(self) -> float | None:
        """Return how long the server has asked us to wait, by its own clock."""
        now = _moment(self.headers.get("Date", "")) or time.time()
        asked = [self.headers.get("Retry-After", "")]
        if self.kind == 429:
            asked += [self.headers.get(f"{x}RateLimit-Reset", "") for x in ("", "X-")]
            asked += re.findall(r"\br=0\s*;\s*t=(\d+)", self.headers.get("RateLimit", ""))
        for text in map(str.strip, asked):
            if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text):
                # Dryad and Zenodo give the moment, in seconds since 1970.
                return float(text) if float(text) < 10**9 else max(0, float(text) - now)
            if moment := _moment(text):
                return max(0, moment - now)
        return None


def _moment(text: str) -> float | None:
    with contextlib.suppress(ValueError, OverflowError):
        return email.utils.parsedate_to_datetime(text).timestamp()
    return None


def is_web_page(start: bytes) -> bool:
    """Whether a reply is markup, or an error in JSON. None of the files that we fetch is either."""
    message = rb'(?i)(\xef\xbb\xbf)?\s*(<!--|<[!?]?[a-z]{3,}[\s>]|\{\s*"(error|message|status)")'
    return re.match(message, start) is not None


class Connections:
    """Those that one process keeps open. Any thread may use them."""

    def __init__(self) -> None:
        self._pools: dict[tuple[str, str], Any] = {}

    @contextlib.contextmanager
    def get(self, url: str, headers: Mapping[str, str]) -> Iterator[Any]:
        """Yield urllib3's response. Whatever fails, also as its body is read, is a `Fault`."""
        from urllib3 import exceptions

        token = _is_ours.set(True)
        try:
            try:
                response = self._pool(url).urlopen(
                    "GET",
                    url,
                    headers={**_HEADERS, **headers},
                    redirect=False,
                    retries=False,
                    preload_content=False,
                    decode_content=False,
                )
            except ValueError:
                raise Fault("malformed") from None
            try:
                yield response
            finally:
                response.close()  # which spares a connection whose reply was read to its end
                response.release_conn()
        except exceptions.HTTPError as error:
            raise Fault(_kind_of(error)) from None
        finally:
            _is_ours.reset(token)

    def _pool(self, url: str) -> Any:
        scheme, host = origin = urllib.parse.urlsplit(url)[:2]
        if origin not in self._pools:
            self._pools.setdefault(origin, _new_pool(scheme, host.rpartition("@")[2]))
        return self._pools[origin]


def _new_pool(scheme: str, host: str) -> Any:
    import ssl
    from urllib.request import getproxies, proxy_bypass

    import urllib3

    options: dict[str, Any] = {
        "maxsize": 2 * CONCURRENT_REQUESTS,
        "timeout": urllib3.Timeout(connect=_CONNECT_SECONDS, read=_READ_SECONDS),
    }
    if scheme == "https":  # once, since reading the certificates takes longer than a request
        options["ssl_context"] = ssl.create_default_context()
    proxies = getproxies()
    if not (proxy := proxies.get(scheme) or proxies.get("all")) or proxy_bypass(host):
        return urllib3.PoolManager(**options)
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    login = urllib.parse.unquote(urllib3.util.parse_url(proxy).auth or "")
    return urllib3.ProxyManager(
        proxy, proxy_headers=urllib3.make_headers(proxy_basic_auth=login or None), **options
    )


def _kind_of(error: Exception) -> str:
    import ssl

    from urllib3 import exceptions

    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in error.args):
        return "certificate"
    if isinstance(error, exceptions.ProxyError):
        return "proxy"
    # urllib3 counts a refused connection among its timeouts.
    is_refused = isinstance(error, exceptions.NewConnectionError)
    return (
        "timeout" if isinstance(error, exceptions.TimeoutError) and not is_refused else "connection"
    )
