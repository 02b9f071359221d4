"""A Hugging Face hub on loopback, which serves folders as the revisions of one repository."""

import hashlib
import http.server
import threading
from contextlib import contextmanager

NAME = "some/model"


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        revision, _, file = self.path.partition("/resolve/")[2].partition("/")
        number = hub.main if revision == "main" else int(revision or "0", 16)
        path = hub.revisions[number] / file
        body = path.read_bytes() if path.is_file() else b""
        hub.after_request(file)
        if hub.failures.get(file) == "drop":
            return b""
        status = hub.failures.get(file, 200 if path.is_file() else 404)
        self.send_response(401 if status == "gated" else status)
        if status == "gated":
            self.send_header("X-Error-Code", "GatedRepo")
        self.send_header("X-Repo-Commit", f"{number:040x}")
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        if status == 404 and file not in hub.failures:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@contextmanager
def serving(revisions, home, monkeypatch):
    """New processes then use it. `failures` has a status, "gated" or "drop", by file. `main` is the newest."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as hub:
        hub.revisions, hub.main, hub.failures, hub.after_request = revisions, 0, {}, lambda _file: None
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HOME", str(home))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_CACHE"):
            monkeypatch.delenv(name, raising=False)
        try:
            yield hub
        finally:
            hub.shutdown()
