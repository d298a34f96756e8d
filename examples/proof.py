"""The whole loop on a CPU: write problems, search, export, tune a small model, score it, and let it drive a search.

    pip install trl "transformers[serving]"
    python examples/proof.py runs/proof

It shows a working loop, not what a large model would gain. The same command resumes: a stage that is done is skipped,
and one that was stopped goes on. To redo a stage, delete its file in OUT/done and what it wrote.
"""

import argparse
import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq

# Operators on each element, with no weights. Their kernels are one short loop, which a tiny model can hope to learn.
EASY = re.compile(
    "(Tanh|Erf|Quick)?GELU|SiLU|Mish|Tanh|Sigmoid|Softplus|Softsign|LogSigmoid|[SC]?ELU|Tanhshrink|Sine|Gaussian|Symlog"
    "|Squareplus|ISRU|LogCosh|(Leaky|Squared|Star)?ReLU|SoftCap|Hard(swish|sigmoid|tanh)|Softshrink|Clamp|Scale|Add"
    "|Subtract|Lerp|Multiply|(Sigmoid|SiLU)Gate|AddCMul|Divide|Maximum|Minimum|AbsDiff|Reparameterize"
)
TRAIN_SCRIPT = Path(__file__).resolve().with_name("train.py")
# For the model alone, not the verifier. Threads that spin while they wait make a busy machine many times slower.
PATIENT = {"OMP_WAIT_POLICY": "passive"}
TUNED = "tuned"
ON_CPU = ("--device", "cpu", "--no-recheck")
ONE_BRANCH = ("--rounds", 1, "--ideas", 1, "--branches", 1, "--beam", 1)


def synth(options: argparse.Namespace) -> None:
    kernelgrove(
        "synth",
        "--count",
        options.draw,
        "--device",
        "cpu",
        "--level",
        "1,2",
        "--dtype",
        "float32",
        "--out",
        "all.jsonl",
    )
    lines = Path("all.jsonl").read_text().splitlines(keepends=True)
    easy = [line for line in lines if all(map(EASY.fullmatch, json.loads(line)["operators"]))]
    print(f"{len(easy)} of {len(lines)} problems are easy")
    Path("easy.jsonl").write_text("".join(easy[: options.problems]))


def run(options: argparse.Namespace) -> None:
    kernelgrove("run", "easy.jsonl", "--out", "rules", *ONE_BRANCH, *ON_CPU)


def export(options: argparse.Namespace) -> None:
    kernelgrove("export", "rules", "--out", "dataset", "--test-share", options.test_share)
    if not rows("sft", "train") or not rows("rl", "test"):
        raise SystemExit("One of the splits is empty: give more --problems, or another --test-share.")


def train(options: argparse.Namespace) -> None:
    tuning = ("--model", options.model, "--steps", options.steps, "--learning-rate", options.learning_rate)
    call(
        TRAIN_SCRIPT,
        "sft",
        Path("dataset").resolve(),
        *tuning,
        "--max-length",
        options.max_length,
        "--out",
        TUNED,
        "--resume",
        **PATIENT,
    )


def nearest(options: argparse.Namespace) -> None:
    """The baseline: it answers with the training kernel whose problem is most alike in its words."""

    def words(row: dict) -> set[str]:
        return set(re.findall(r"\w+", row["problem"]))

    known = [(words(row), row["kernel"]) for row in rows("steps", "train")]
    with open("nearest.jsonl", "w") as file:
        for row in rows("rl", "test"):
            wanted = words(row)
            _, kernel = max((len(wanted & has) / len(wanted | has), kernel) for has, kernel in known)
            print(json.dumps(row | {"kernel": kernel, "model": "nearest training kernel"}), file=file)
    kernelgrove("import", "nearest.jsonl", "--out", "eval", *ON_CPU)


def evaluate(options: argparse.Namespace) -> None:
    with serving(options) as asking:
        models = ("--model", options.model, "--model", TUNED)
        kernelgrove("eval", "dataset", "--split", "test", *models, "--out", "eval", *asking, *ON_CPU)


def search(options: argparse.Namespace) -> None:
    held_out = (json.dumps(row) + "\n" for row in rows("rl", "test")[: options.searched])
    Path("searched.jsonl").write_text("".join(held_out))
    with serving(options) as asking:
        author = ("--model", TUNED, "--style", "short", "--repairs", 0)
        kernelgrove("run", "searched.jsonl", *author, "--out", "search", *ONE_BRANCH, *asking, *ON_CPU)


STAGES = {stage.__name__: stage for stage in (synth, run, export, train, nearest, evaluate, search)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--draw", type=int, default=60_000, help="problems to write; about 1 in 100 is easy")
    parser.add_argument("--problems", type=int, default=600, help="the most easy problems to keep")
    parser.add_argument("--test-share", type=float, default=0.2, help="the part of them to hold out")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hub id, or an absolute path")
    parser.add_argument("--steps", type=int, default=280, help="of training, one row each")
    parser.add_argument("--max-length", type=int, default=1500, help="train on rows of at most so many tokens")
    parser.add_argument("--learning-rate", type=float, default=3e-4)
    parser.add_argument("--reply-tokens", type=int, default=1400)
    parser.add_argument("--searched", type=int, default=10, help="held-out problems that the tuned model searches")
    parser.add_argument("--until", choices=STAGES, default="search", help="stop after this stage")
    options = parser.parse_args()

    (options.out / "done").mkdir(parents=True, exist_ok=True)
    os.chdir(options.out)
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    for name, stage in STAGES.items():
        if not (done := Path("done", name)).exists():
            print(f"== {name}", flush=True)
            began = time.monotonic()
            stage(options)
            done.write_text(f"{time.monotonic() - began:.0f} s\n")
        if name == options.until:
            break
    if Path("done/search").exists():
        print(f"== {len({row['family'] for row in rows('rl', 'test')})} held-out problem families", flush=True)
        kernelgrove("eval", "--out", "eval")
        kernelgrove("status", "search")


@contextlib.contextmanager
def serving(options: argparse.Namespace) -> Iterator[tuple[object, ...]]:
    """Serves any model by its name or folder, on loopback. Gives the options that reach it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    Path("greedy.toml").write_text("temperature = 0\n")
    command = [Path(sys.executable).with_name("transformers"), "serve", "--host", host, "--port", str(port)]
    with (
        open("serve.log", "a") as log,
        subprocess.Popen([*command, "--dtype", "float32"], stdout=log, stderr=log, env=os.environ | PATIENT) as server,
    ):
        try:
            while not is_listening(host, port):
                if server.poll() is not None:
                    raise SystemExit(f"The model server ended: see {Path('serve.log').resolve()}")
                time.sleep(1)
            limits = ("--reply-tokens", options.reply_tokens, "--concurrency", 1)
            yield "--base-url", f"http://{host}:{port}/v1", "--config", "greedy.toml", *limits
        finally:
            server.terminate()


def is_listening(host: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def rows(config: str, split: str) -> list[dict]:
    shards = sorted(Path("dataset", config).glob(f"{split}-*.parquet"))
    return [row for shard in shards for row in pq.read_table(shard).to_pylist()]


def kernelgrove(*arguments: object) -> None:
    call("-m", "kernelgrove", *arguments)


def call(*arguments: object, **environment: str) -> None:
    if status := subprocess.run([sys.executable, *map(str, arguments)], env=os.environ | environment).returncode:
        raise SystemExit(status)


if __name__ == "__main__":
    main()
