"""As much of the Hugging Face Hub as a push needs, on loopback, for one dataset."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REPO, TOKEN = "someone/kernels", "made-up-token"


class WritableHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.private = None
        """None until the repository exists."""
        self.commits = [{".gitattributes": b""}]
        self.blobs = {}
        self.room_for_blobs = None
        self.on_upload = lambda: None
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def files(self):
        return self.commits[-1]

    @property
    def head(self):
        return f"{len(self.commits):040x}"

    def answer(self, method, path, body):
        if path == "/api/repos/create":
            existed, request = self.private is not None, json.loads(body)
            if not existed:
                self.private = bool(request.get("private")) or request.get("visibility") == "private"
            return 409 if existed else 200, {"url": f"{self.url}/datasets/{REPO}"}
        if path == "/api/validate-yaml":
            return 200, {}
        if "/preupload/" in path:
            return 200, {"files": [self._upload_mode(file["path"]) for file in json.loads(body)["files"]]}
        if path.endswith("/lfs/objects/batch"):
            return 200, {"objects": [self._upload_action(blob) for blob in json.loads(body)["objects"]]}
        if method == "PUT":
            self.on_upload()
            if len(self.blobs) == self.room_for_blobs:
                return 507, {"error": "storage failed"}
            self.blobs[hashlib.sha256(body).hexdigest()] = body
            return 200, {}
        if "/commit/" in path:
            return self._commit([json.loads(line) for line in body.splitlines()])
        if "/tree/" in path:
            return 200, [{"type": "file", "path": name, "size": 0, "oid": "0"} for name in self.files]
        if path.startswith(f"/api/datasets/{REPO}"):
            return 200, {"id": REPO, "sha": self.head, "private": self.private}
        return 404, {"error": "not found"}

    def _upload_mode(self, name):
        large, held, oid = name.endswith(".parquet"), self.files.get(name), None
        if held is not None:
            oid = (hashlib.sha256(held) if large else hashlib.sha1(b"blob %d\0%b" % (len(held), held))).hexdigest()
        return {"path": name, "uploadMode": "lfs" if large else "regular", "shouldIgnore": False, "oid": oid}

    def _upload_action(self, blob):
        if blob["oid"] in self.blobs:
            return blob
        return {**blob, "actions": {"upload": {"href": f"{self.url}/blobs/{blob['oid']}"}}}

    def _commit(self, lines):
        if lines[0]["value"].get("parentCommit", self.head) != self.head:
            return 412, {"error": "A commit has happened since"}
        files = dict(self.files)
        for line in lines[1:]:
            value = line["value"]
            if line["key"] == "deletedFile":
                del files[value["path"]]
            else:
                files[value["path"]] = (
                    self.blobs[value["oid"]] if "oid" in value else base64.b64decode(value["content"])
                )
        self.commits.append(files)
        return 200, {"commitOid": self.head, "commitUrl": f"{self.url}/datasets/{REPO}/commit/{self.head}"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, reply = 401, {"error": "Invalid credentials"}
        if self.command == "PUT" or self.headers.get("Authorization") == f"Bearer {TOKEN}":
            with self.server.lock:
                status, reply = self.server.answer(self.command, self.path.partition("?")[0], body)
        data = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass
