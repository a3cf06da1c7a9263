"""One request for a range of bytes, through obstore.

obstore's threads do not survive a fork, and it cannot start them again, so a forked child would
wait for ever. Such a child runs this file as a program, and hands its requests to that process.
The file therefore imports nothing of multiled, and only plain data goes in and out.
"""

from __future__ import annotations

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from multiprocessing.connection import Connection
from typing import Any

# A reply has the `data`, the file's `size` and its `version`. After a failure it has a `fault`
# alone, which is a status or a word. It never has obstore's own text, which quotes the address.
Reply = dict[str, Any]

# They are never dropped, since in a forked child that would reach into the parent's connections.
_STORES: dict[str, Any] = {}
_FAULTS_BY_TEXT = {
    "Range request not supported": "no ranges",
    "Content-Range": "no ranges",
    "redirect without LOCATION": "region",
    "InvalidCertificate": "certificate",
    "TimedOut": "timeout",
    "kind: Timeout": "timeout",
}


def get_range(settings: dict[str, Any], key: str, start: int, stop: int) -> Reply:
    """Make one request, with no second try. `settings` are the arguments of obstore's store."""
    if _forked.has_broken_obstore:
        return _forked.get_range(settings, key, start, stop)
    import obstore
    from obstore.store import HTTPStore, S3Store

    try:
        if (name := repr(settings)) not in _STORES:
            kind = S3Store if "bucket" in settings else HTTPStore
            _STORES.setdefault(name, kind(**settings))
    except Exception:
        return {"fault": "malformed"}
    try:
        result = obstore.get(_STORES[name], key, options={"range": (start, stop)})
        meta = result.meta
        version = meta["e_tag"] or meta["last_modified"].isoformat()
        return {"data": memoryview(result.bytes()), "size": meta["size"], "version": version}
    except (obstore.exceptions.BaseError, OSError, ValueError) as error:
        return {"fault": _fault_of(error)}


def _fault_of(error: Exception) -> int | str:
    text = str(error)
    if status := re.search(r"status code: (\d{3})", text):
        return int(status[1])
    usual = "malformed" if isinstance(error, ValueError) else "connection"
    return next((fault for words, fault in _FAULTS_BY_TEXT.items() if words in text), usual)


class _ForkedChild:
    """What a process needs to have its requests made by another."""

    has_broken_obstore = False

    def after_fork(self) -> None:
        # Another library may have started obstore's threads too.
        self.has_broken_obstore = "obstore" in sys.modules
        self._lock = threading.Lock()
        self._helper: subprocess.Popen[bytes] | None = None

    def get_range(self, *request: Any) -> Reply:
        """Give the helper a socket for this request alone, so that threads need not take turns."""
        ours, theirs = socket.socketpair()
        with Connection(ours.detach()) as connection:
            try:
                with theirs, self._lock:
                    if self._helper is None or self._helper.poll() is not None:
                        self._start_helper()
                    socket.send_fds(self._control, [b"."], [theirs.fileno()])
                connection.send(request)
                reply: Reply = connection.recv()
                return reply if "fault" in reply else {**reply, "data": connection.recv_bytes()}
            except (OSError, EOFError):
                return {"fault": "connection"}

    def _start_helper(self) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:
            self._helper = subprocess.Popen(
                [sys.executable, "-P", __file__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            )


_forked = _ForkedChild()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forked.after_fork)


def _serve_forked_child() -> None:
    """Answer requests until the child has ended, in whatever way."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    control = socket.socket(fileno=sys.stdin.fileno())
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        threading.Thread(target=_answer, args=descriptors, daemon=True).start()
    os._exit(0)


def _answer(descriptor: int) -> None:
    with contextlib.suppress(OSError, EOFError), Connection(descriptor) as connection:
        reply = get_range(*connection.recv())
        data = reply.pop("data", None)
        connection.send(reply)
        if data is not None:
            connection.send_bytes(data)


if __name__ == "__main__":
    _serve_forked_child()
