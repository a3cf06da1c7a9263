"""Serves a folder on loopback, in ranges, and holds back each reply. It prints its port.

It ignores signatures, so it also serves as a bucket whose name is that of a sub-folder.
"""

from __future__ import annotations

import asyncio
import contextlib
import re
import sys
from pathlib import Path


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    folder, delay = Path(sys.argv[1]).resolve(), float(sys.argv[2])
    with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
        while True:
            request = (await reader.readuntil(b"\r\n\r\n")).decode()
            method, target, _ = request.split(" ", 2)
            await asyncio.sleep(delay)
            path = (folder / target.partition("?")[0].lstrip("/")).resolve()
            if not (path.is_relative_to(folder) and path.is_file()):
                writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                continue
            size = path.stat().st_size
            start, stop, head = 0, size, "HTTP/1.1 200 OK"
            if asked := re.search(r"(?i)range: bytes=(\d+)-(\d*)", request):
                start, stop = int(asked[1]), min(size, int(asked[2] or size) + 1)
                head = f"HTTP/1.1 206 Partial\r\nContent-Range: bytes {start}-{stop - 1}/{size}"
            dated = 'ETag: "1"\r\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT'
            writer.write(f"{head}\r\n{dated}\r\nContent-Length: {stop - start}\r\n\r\n".encode())
            if method == "GET":
                with path.open("rb", buffering=0) as file:
                    loop = asyncio.get_running_loop()
                    await loop.sendfile(writer.transport, file, start, stop - start)


async def main() -> None:
    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
