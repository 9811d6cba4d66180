"""A dataset host on the loopback address, which misbehaves as it is told."""

import socket
from dataclasses import replace
from hashlib import md5
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import official_trees

from bench.data.catalogue import DATASETS


class Host(ThreadingHTTPServer):
    def __init__(self, folder, monkeypatch):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.monkeypatch = folder, monkeypatch
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.answers = {}
        """Path -> an iterator of what the next requests get, before they get the file. See `_Handler`."""
        self.requests = []
        """The path as it was asked for, and the first byte wanted."""
        self.closed = socket.socket()
        self.closed.bind(("127.0.0.1", 0))
        self.lost_address = f"http://127.0.0.1:{self.closed.getsockname()[1]}"

    def server_close(self):
        self.closed.close()
        super().server_close()

    def handle_error(self, *_):
        """A client that resumes hangs up on its first request."""

    def offer(self, name, sites=None, train=10, test=10):
        """Serves a made-up dataset at /NAME, and at /copy/NAME if the catalogue lists a copy. Returns the paths."""
        built = official_trees.build(name, self.folder / name, self.monkeypatch, train=train, test=test)
        downloads = []
        for wanted in DATASETS[name].downloads:
            if not (built / wanted.name).exists():
                official_trees.pack(built, wanted.name)
            self.files[wanted.name] = content = (built / wanted.name).read_bytes()
            places = sites or [self.address, f"{self.address}/copy"][: len(wanted.urls)]
            urls = tuple(f"{place}/{wanted.name}" for place in places)
            downloads.append(replace(wanted, urls=urls, md5=wanted.md5 and md5(content).hexdigest()))
        self.monkeypatch.setitem(DATASETS, name, replace(DATASETS[name], downloads=tuple(downloads)))
        return [f"/{wanted.name}" for wanted in downloads]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, start = urlsplit(self.path).path, int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.requests.append((self.path, start))
        whole = self.server.files[path.rpartition("/")[2]]
        answer = next(self.server.answers.get(path, iter([])), "file")
        if isinstance(answer, int):
            self.send(answer, b"", {"Retry-After": 7} if answer == 429 else {})
        elif answer == "page":
            self.send(200, b"\n<!DOCTYPE html><p>Quota exceeded", {})
        elif answer == "half, of no stated length":
            self.send(200, whole[: len(whole) // 2], {})
        elif answer == "whole, whatever the range":
            self.send(200, whole, {"Content-Length": len(whole)})
        elif answer != "hang up":
            headers = {"Content-Length": len(whole) - start}
            headers |= {"Content-Range": f"bytes {start}-{len(whole) - 1}/{len(whole)}"} if start else {}
            body = whole[start:][: len(whole) // 10 if answer == "a tenth" else None]
            self.send(206 if start else 200, body[::-1] if answer == "other bytes" else body, headers)

    def send(self, status, body, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
