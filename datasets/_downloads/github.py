"""Files at fixed commits on GitHub."""

from __future__ import annotations

from multiled.datasets._downloads.transfer import RemoteFile


def on_github(repository: str, commit: str, path: str, size: int, sha256: str) -> RemoteFile:
    host, name = "https://raw.githubusercontent.com", path.rpartition("/")[2]
    return RemoteFile(host, f"{repository}/{commit}/{path}", name, size, ("sha256", sha256))
