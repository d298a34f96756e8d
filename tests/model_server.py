"""A Chat Completions server on loopback, whose replies a test scripts."""

import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Raw:
    """An answer other than a plain completion. Status 0 drops the connection."""

    status: int
    body: object = None
    headers: dict = field(default_factory=dict)


def error(status, message, code=None, **headers):
    return Raw(status, {"error": {"message": message, "code": code}}, headers)


def completion(text, body=None, finish_reason="stop", **message):
    prompt = sum(len(each["content"]) for each in body["messages"]) // 4 if body else 100
    return {
        "choices": [{"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": prompt, "completion_tokens": 1 + len(text or "") // 4},
    }


def prompt_of(body):
    return body["messages"][-1]["content"]


def kernel(*marks):
    """A reply whose code tells the stand-in judge how it is to fare."""
    return "Here it is.\n```python\n" + "".join(f"# {mark}\n" for mark in marks) + "class ModelNew:\n    pass\n```\n"


def climber(body):
    """Distinct ideas, and kernels that each beat their parent."""
    prompt, seed = prompt_of(body), body["seed"]
    if asked := re.search(r"propose (\d+) distinct", prompt):
        return "\n".join(f"{n + 1}. [memory_access] Use tiles of {seed + n} elements." for n in range(int(asked[1])))
    parent = re.search(r"# The current kernel\n```python\n# speedup: (\S+)", prompt)
    return kernel(f"speedup: {float(parent[1] if parent else 1) * (1.1 + seed % 100 / 1000):.4f}", f"seed: {seed}")


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, script=climber, keep_bodies=True):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.keep_bodies = script, keep_bodies
        self.bodies, self.times, self.keys = [], [], set()
        self.in_flight = self.most_in_flight = 0
        self.lock = threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Killed drivers hang up."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.send(Raw(200, {"data": [{"id": "served"}]}))

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.bodies += [body] * server.keep_bodies
            server.times.append(time.time())
            server.keys.add(self.headers["Authorization"])
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        answer = server.script(body)
        with server.lock:
            server.in_flight -= 1
        if not isinstance(answer, Raw):
            answer = Raw(200, completion(answer, body))
        if not answer.status:
            self.close_connection = True
            return
        self.send(answer)

    def send(self, answer):
        data = answer.body.encode() if isinstance(answer.body, str) else json.dumps(answer.body).encode()
        self.send_response(answer.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **answer.headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
