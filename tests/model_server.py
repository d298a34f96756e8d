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


@dataclass
class Events:
    """A stream of these chunks, `gap_s` apart. A proxy may cut it before its end."""

    chunks: list
    gap_s: float = 0.0
    is_cut: bool = False


def chunks_of(body, size=200):
    """A completion as servers stream it."""
    (choice,) = body["choices"]
    texts = {name: text for name, text in choice["message"].items() if name != "role" and text}
    deltas = [{name: text[at : at + size]} for name, text in texts.items() for at in range(0, len(text), size)]
    last = {"choices": [{"delta": {}, "finish_reason": choice["finish_reason"]}]}
    return [*({"choices": [{"delta": delta}]} for delta in deltas), last, {"choices": [], "usage": body["usage"]}]


def error(status, message, code=None, **headers):
    return Raw(status, {"error": {"message": message, "code": code}}, headers)


def completion(text, body=None, finish_reason="stop", **message):
    prompt = sum(len(each["content"]) for each in body["messages"]) // 4 if body else 100
    return {
        "choices": [{"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": prompt, "completion_tokens": 1 + len(text or "") // 4},
    }


HALF = completion("```python\nclass Mod")
# As providers' docs and their users report them. None is the model's doing.
PASSING_FAULTS = {
    "error in a 200": Raw(200, {"error": {"message": "Provider returned error", "code": 502}}),
    "error beside usage": Raw(200, HALF | {"error": {"message": "upstream took too long"}}),
    "finish_reason error": Raw(200, completion("half", finish_reason="error")),
    "no resources": Raw(200, completion("", finish_reason="insufficient_system_resource")),
    "no choices": Raw(200, {"choices": [], "usage": None}),
    "gateway timeout": error(504, "The request took too long"),
    "tokens per minute": error(429, "Request too large for m on tokens per min (TPM)", "rate_limit_exceeded"),
    "credit held": error(402, "Requests in flight hold your credits", retry_after=0),
    "overloaded": error(503, "overloaded"),
    "stream cut": Events(chunks_of(HALF)[:1], is_cut=True),
    "stream ends early": Events(chunks_of(HALF)[:1]),
    "error event": Events([*chunks_of(HALF)[:1], {"error": {"message": "Provider disconnected", "code": "server"}}]),
    "stream ends in error": Events(chunks_of(completion("half", finish_reason="error"))),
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
        if not isinstance(answer, Raw | Events):
            whole = completion(answer, body)
            answer = Events(chunks_of(whole)) if body.get("stream") else Raw(200, whole)
        if isinstance(answer, Events):
            self.stream(answer)
            return
        if not answer.status:
            self.close_connection = True
            return
        self.send(answer)

    def stream(self, events):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        lines = [": keep-alive", *(f"data: {json.dumps(chunk, ensure_ascii=False)}" for chunk in events.chunks)]
        for line in lines + ["data: [DONE]"] * (not events.is_cut):
            data = f"{line}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            time.sleep(events.gap_s)
        self.wfile.write(b"" if events.is_cut else b"0\r\n\r\n")
        self.close_connection = events.is_cut

    def send(self, answer):
        data = answer.body.encode() if isinstance(answer.body, str) else json.dumps(answer.body).encode()
        self.send_response(answer.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **answer.headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
