"""The way to one file on a server: its redirects, its rate limit, and the tries that it takes."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import re
import sys
import threading
import time
import urllib.parse
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from multiled.datasets._remote.connection import Connections, Fault
from multiled.datasets._remote.fetches import PATIENCE_SECONDS
from multiled.datasets._runtime.threads import in_worker, leave_if_dismissed
from multiled.transforms._base.errors import InputError
from multiled.transforms._base.messages import counted, print_line

T = TypeVar("T")

# Seconds before each further try. A server that has never answered gets only the first few.
_WAITS, _WAITS_AT_FIRST = (0.1, 0.4, 1, 2, 5, 10, 20, 30), 4
# Once a request has used up its tries, those under way fail with it, and so do those that begin
# within so many seconds. Each would otherwise take as long again.
_GIVEN_UP_SECONDS = 3
# Hugging Face counts requests over five minutes, which is the longest window of the usual hosts.
_WINDOW_SECONDS, _LONGEST_PAUSE, _FEWEST_PAUSES = 300, 86_400, 3
_MOST_REDIRECTS = 10
_WORTH_RETRYING = {"connection", "timeout", "proxy", 408, *range(500, 600)}
_CAUSES: dict[int | str, str] = {
    202: "the server sent an empty reply (202) in place of the file, as Figshare does to programs. "
    "For Figshare, use https://ndownloader.figshare.com/files/ID.",
    404: "the server has no such file (404). Check the address.",
    407: "the proxy wants a login (407). Put it into $https_proxy.",
    416: "the file is empty, or has been cut short on the server. Copy it there again.",
    429: "the server kept saying that there were too many requests (429). Try again later.",
    "web page": "it is a web page, such as a login's, an error's or one about the file. Give the "
    "address of the file itself, with a token that has not expired if it needs one.",
    "other size": "the server sent something of another size. Either that is a message, as for "
    "an expired token, or the file has changed. What had arrived is kept.",
    "no ranges": "the server does not serve ranges of bytes. Publish the store on one that does, "
    "such as nginx or a bucket, or fetch the whole file with curl or a browser and open that.",
    "redirects": "it is redirected without end, as to a login. Give the file's own address.",
    "insecure": "it is redirected from https to an address that is not.",
    "certificate": "the server's certificate is not trusted. If your network has a certificate "
    "authority of its own, or this Python knows none, set $SSL_CERT_FILE to a file of the "
    "certificates to trust.",
    "malformed": "an address or a header is malformed. Check its spelling.",
    "proxy": "the proxy could not be used. Check $https_proxy and $no_proxy.",
    "connection": "the connection failed each time. Check the address and the network.",
    "timeout": "the server did not answer in time. Check the network, or try again later.",
}


class DownloadError(OSError):
    """A file could not be fetched. The message never holds a token or a signed address.

    Examples
    --------
    >>> from multiled.datasets import DownloadError
    >>> issubclass(DownloadError, OSError)
    True
    """


class FileNotOfferedError(DownloadError):
    """The host or the mirror has no such file for us."""


class Service:
    """Where a file is, and the credentials for it. They are sent to no other host."""

    def __init__(self, url: str, authorization: str | None = None, advice: str = "") -> None:
        self.url, self._authorization, self._advice = url, authorization, advice

    def credentials(self, url: str) -> Mapping[str, str]:
        return {"Authorization": self._authorization} if self._authorization else {}

    def adapts_to(self, fault: Fault) -> bool:
        """Return whether it now has other credentials or another address to try."""
        return False

    def cause(self, fault: Fault) -> str | None:
        """Explain a fault, if this service knows more of it than any server does."""
        if fault.kind in (401, 403):
            status = f"{fault.kind} {fault.code}".strip()
            return f"the server refused access ({status}). {self._advice}".strip()
        return None


@dataclasses.dataclass
class _OfProcess:
    service: Service
    connections: Connections = dataclasses.field(default_factory=Connections)
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    adaptations: int = 0  # of the service
    fault_at_start: Fault | None = None  # the latest, of a request for the first address


class Link:
    """Any thread or process may use it. Its errors read "`failure`: the cause `advice`"."""

    def __init__(
        self, service: Callable[[], Service], failure: str, advice: str = "", if_limited: str = ""
    ) -> None:
        self._new_service, self._failure, self._advice = service, failure, advice
        self._if_limited = if_limited
        self._of_process: dict[int, _OfProcess] = {}
        # Where the redirects have led. Hosts count the requests for the first address.
        self.target: str | None = None
        self._has_answered = False
        self._given_up: tuple[float, Fault] | None = None
        # When the rate limit ends, and the pauses since the last request that got through.
        self._paused_until, self._pauses = 0.0, list[float]()

    def __getstate__(self) -> dict[str, Any]:
        # Each process finds its credentials for itself, and may have another clock.
        return {**vars(self), "_of_process": {}, "_given_up": None, "_paused_until": 0.0}

    def get(
        self,
        use: Callable[[Any], T],
        headers: Callable[[], Mapping[str, str]],
        reached: Callable[[], int] = int,
    ) -> T:
        """Return what `use` makes of a good response. It may raise a `Fault`, to be tried again.

        `reached` says how far the work has come. A try that gets further starts the waits again.
        """
        if (process := os.getpid()) not in self._of_process:
            self._of_process.setdefault(process, _OfProcess(self._new_service()))
        own = self._of_process[process]
        service, furthest = own.service, reached()
        began, failures, renewals = time.monotonic(), 0, 0
        while True:
            while (pause := self._paused_until - time.monotonic()) > 0:
                _sleep(pause)
            self._fail_with_others(began, service)
            known, adaptations, sent = self.target, own.adaptations, time.monotonic()
            try:
                with contextlib.ExitStack() as opened:
                    response = None if known else self._from_start(own, headers(), opened)
                    if response is None:
                        known = self.target or service.url
                        response = opened.enter_context(self._follow(own, known, headers()))
                    result = use(response)
                self._pauses = []
                return result
            except Fault as error:
                fault = error
            if fault.kind == 429:
                with own.lock:
                    self._fail_with_others(began, service)
                    self._pause(fault, sent, service)
                continue
            # A target may have expired, or be a mirror that is down.
            was_redirected = known not in (None, service.url)
            if was_redirected and self.target == known:
                self.target = None
            if reached() > furthest:
                failures, renewals, furthest = 0, 0, reached()
            if fault.kind in _WORTH_RETRYING:
                if failures >= (len(_WAITS) if self._has_answered else _WAITS_AT_FIRST):
                    self._given_up = time.monotonic(), fault
                    raise self._error(fault, service)
                asked = min(fault.seconds_to_wait() or 0, _WINDOW_SECONDS)
                _sleep(max(_WAITS[failures], asked))
                failures += 1
                continue
            with own.lock:
                own.adaptations += not was_redirected and service.adapts_to(fault)
            renewals += 1
            if not (was_redirected or own.adaptations > adaptations) or renewals > _MOST_REDIRECTS:
                raise self._error(fault, service)

    def _fail_with_others(self, began: float, service: Service) -> None:
        if self._given_up and began < self._given_up[0] + _GIVEN_UP_SECONDS:
            raise self._error(self._given_up[1], service)

    def _from_start(
        self, own: _OfProcess, headers: Mapping[str, str], opened: contextlib.ExitStack
    ) -> Any:
        """Let one thread follow the redirects. Those that wait for it get None, or its fault."""
        earlier = own.fault_at_start
        with own.lock:
            if self.target is not None:
                return None
            if own.fault_at_start is not None and own.fault_at_start is not earlier:
                raise own.fault_at_start
            try:
                return opened.enter_context(self._follow(own, own.service.url, headers))
            except Fault as fault:
                own.fault_at_start = fault
                raise

    @contextlib.contextmanager
    def _follow(self, own: _OfProcess, url: str, headers: Mapping[str, str]) -> Iterator[Any]:
        for _ in range(1 + _MOST_REDIRECTS):
            is_at_home = _origin(url) == _origin(own.service.url)
            credentials = own.service.credentials(url) if is_at_home else {}
            with own.connections.get(url, {**headers, **credentials}) as response:
                self._has_answered = True
                if response.status in (200, 206):
                    self.target = url
                    yield response
                    return
                fault, location = Fault.of(response), response.get_redirect_location()
            if not location:
                raise fault
            url = _redirected(url, location)
        raise Fault("redirects")

    def _pause(self, fault: Fault, sent: float, service: Service) -> None:
        """Hold back all requests, unless another thread has done so since this one was sent."""
        if sent < self._paused_until:
            return
        now, asked, pauses = time.monotonic(), fault.seconds_to_wait(), self._pauses
        if (asked or 0) > _LONGEST_PAUSE or (
            sum(pauses) > _WINDOW_SECONDS and len(pauses) >= _FEWEST_PAUSES
        ):
            self._given_up, self._pauses = (now, fault), []
            raise self._error(fault, service)
        # A server that names no time is asked ever less often.
        seconds = max(asked or 0, min(2 ** len(pauses), 60) if asked is None or asked < 1 else 0)
        if seconds == asked or not pauses:
            wait = _duration(seconds) if asked else f"up to {_duration(_WINDOW_SECONDS)}"
            host = urllib.parse.urlsplit(service.url).hostname
            line = f"{host} has had too many requests (429). Waiting {wait}. {self._if_limited}"
            print_line(line.strip(), sys.stderr)
        self._paused_until = now + seconds
        pauses.append(seconds)

    def _error(self, fault: Fault, service: Service) -> Exception:
        usual = f"the server answered {fault.kind} {fault.code}".strip() + "."
        if fault.kind in _WORTH_RETRYING:
            usual = f"the server kept answering {fault.kind}. Try again later."
        cause = service.cause(fault) or _CAUSES.get(fault.kind, usual)
        if fault.kind == 429 and (asked := fault.seconds_to_wait()):
            cause += f" It asks for a wait of {_duration(asked)}."
        message = f"{self._failure}: {cause} {self._advice}".strip()
        if fault.kind == "malformed" and not self._has_answered:
            return InputError(message)
        # Object stores answer 403 for a file that they lack.
        return (FileNotOfferedError if fault.kind in (403, 404, 410) else DownloadError)(message)


def _sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        leave_if_dismissed()
        time.sleep(min(left, PATIENCE_SECONDS) if in_worker() else left)


def _origin(url: str) -> tuple[str, ...]:
    try:
        return urllib.parse.urlsplit(url)[:2]
    except ValueError:
        raise Fault("malformed") from None


def _redirected(url: str, location: str) -> str:
    try:
        # Python reads a header as Latin-1, and so its bytes are sent on as they came.
        quoted = urllib.parse.quote(location, "%/:?#[]@!$&'()*+,;=", "latin-1")
        new = urllib.parse.urljoin(url, quoted)
        scheme = _origin(new)[0]
    except ValueError:
        raise Fault("malformed") from None
    if scheme not in ("https", _origin(url)[0]):
        raise Fault("insecure" if scheme == "http" else "malformed")
    return new


def _duration(seconds: float) -> str:
    if seconds < 100:
        return counted(math.ceil(seconds), "second")
    return counted(math.ceil(seconds / 60), "minute")


def range_of(response: Any) -> tuple[int, int | None]:
    """Return where a response's bytes begin in their file, and the file's size if it is given."""
    if response.status == 200:
        return 0, response.length_remaining
    found = re.fullmatch(r"bytes[ =](\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range", ""))
    if not found:
        raise Fault("no ranges")
    return int(found[1]), None if found[2] == "*" else int(found[2])
