"""A real HTTP server on loopback that serves bytes from a dictionary, and can fail."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


class FileServer(ThreadingHTTPServer):
    """`files` is by path. Each reply breaks off after `limit` bytes. `log` has (path, start).

    `errors` has, by path, the statuses with which its next requests are answered.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.log, self.limit = {}, [], None
        self.errors = {}
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        data = self.server.files.get(unquote(self.path))
        self.send_response(404 if data is None else 200)
        self.send_header("Content-Length", str(len(data or b"")))
        self.end_headers()

    def _listing(self):
        """Answer as S3's ListObjectsV2 does, a hundred keys to a page."""
        bucket, query = urlsplit(self.path).path + "/", parse_qs(urlsplit(self.path).query)
        paths = sorted(p for p in self.server.files if p.startswith(bucket + query["prefix"][0]))
        start = int(query.get("continuation-token", [0])[0])
        body = "".join(
            f"<Contents><Key>{path.removeprefix(bucket)}</Key><Size>{len(data)}</Size>"
            f"<ETag>&quot;{hashlib.md5(data).hexdigest()}&quot;</ETag></Contents>"
            for path in paths[start : start + 100]
            for data in [self.server.files[path]]
        )
        if paths[start + 100 :]:
            body += f"<NextContinuationToken>{start + 100}</NextContinuationToken>"
        namespace = "http://s3.amazonaws.com/doc/2006-03-01/"
        return f'<ListBucketResult xmlns="{namespace}">{body}</ListBucketResult>'.encode()

    def do_GET(self):
        if statuses := self.server.errors.get(self.path):
            self.send_error(statuses.pop(0))
            return
        listing = "list-type=2" in self.path
        data = self._listing() if listing else self.server.files.get(unquote(self.path))
        if data is None:
            self.send_error(404)
            return
        tag = f'"{hashlib.md5(data).hexdigest()}"'
        resumes = self.headers["Range"] and self.headers["If-Range"] == tag
        start = int(self.headers["Range"][6:-1]) if resumes else 0
        self.server.log.append((self.path, start))
        self.send_response(206 if resumes else 200)
        self.send_header("ETag", tag)
        self.send_header("Content-Length", str(len(data) - start))
        self.end_headers()
        self.wfile.write(data[start:][: self.server.limit])

    def log_message(self, *arguments):
        pass


def serve_alice(server, real_data):
    """Put the real Alice files where `lmfmri fetch alice` looks for them."""
    from lmfmri.datasets.studies import _ALICE

    root = real_data / "alice_fmri"
    for folder, place in (("roi/10mm", "alice_data_shared/10mm"), ("stim", "alice_stim_shared")):
        server.files |= {
            f"/{_ALICE}/{place}/{f.name}": f.read_bytes() for f in (root / folder).iterdir()
        }
    text = (root / "stim/alice_chapter1.txt").read_bytes()
    server.files[f"/{_ALICE}/alice/dev/alice.dev.txt"] = text
