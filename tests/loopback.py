"""A web server on loopback, which serves files in ranges and can be made to misbehave."""

import http.server
import socket
import ssl
import threading
import zlib


class Server(http.server.ThreadingHTTPServer):
    """`files` maps a path to its bytes. A path's `faults` come first, one to each request.

    A fault is a status, a status with headers and perhaps a body, ``("cut", bytes)``, or other
    bytes to send. `rule` may give one for any path, and `headers` those of each file.
    With a `certificate` it speaks TLS, and a cut is followed by a record that is damaged.
    `ranges` lists the bytes that were asked for, and `has_etags` makes it say when a file changes.
    """

    request_queue_size = 128

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.files, self.faults, self.requests, self.knows_ranges = {}, {}, [], True
        self.ranges, self.has_etags, self.rule, self.headers = [], False, lambda path: None, dict

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A client that hangs up is no error here."""


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, dict(self.headers)))
        fault = (server.faults.get(self.path) or [server.rule(self.path)]).pop(0)
        body = fault if isinstance(fault, bytes) else server.files.get(self.path)
        status, detail, *text = fault if isinstance(fault, tuple) else (fault, {})
        if isinstance(status, int) or body is None:
            self._send(status or 404, detail, b"".join(text))
            return
        start, stop, headers = 0, len(body), {}
        if "Range" in self.headers and server.knows_ranges:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            start, stop = int(first), min(int(last or stop) + 1, stop)
            if start >= stop:
                self._send(416, {}, b"")
                return
            headers = {"Content-Range": f"bytes {start}-{stop - 1}/{len(body)}"}
        server.ranges.append(range(start, stop))
        etag = {"ETag": f'"{zlib.crc32(body)}"'} if server.has_etags else {}
        cut = detail if status == "cut" else None
        self._send(
            206 if headers else 200, headers | etag | server.headers(), body[start:stop], cut
        )

    def _send(self, status, headers, body, cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:cut])
        if cut is not None and isinstance(self.connection, ssl.SSLSocket):
            socket.socket.send(self.connection, b"\x17\x03\x03\x00\x20" + bytes(32))

    def log_message(self, *arguments):
        pass
