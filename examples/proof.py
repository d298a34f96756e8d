"""The whole loop on a CPU: write problems, search, export, tune a small model, score it, and let it drive a search.

    pip install trl
    python examples/proof.py runs/proof

It shows a working loop, not what a large model would gain. The same command resumes: a stage that is done is skipped,
and one that was stopped goes on. To redo a stage, delete its file in OUT/done and what it wrote.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq

# Operators on each element, with no weights. Their kernels are one short loop, which a tiny model can hope to learn.
OPERATORS = (
    "GELU,SiLU,Mish,Tanh,Sigmoid,Softplus,Softsign,ELU,LeakyReLU,ReLU,SquaredReLU,Hardswish,Hardtanh,Clamp,"
    "Scale,Add,Subtract,Multiply,Divide,SigmoidGate,SiLUGate,Maximum,Minimum,AbsDiff"
)
LONGEST_CHAIN = 3
DOCSTRING = re.compile(r' *""".*?"""\n+', re.DOTALL)
EXAMPLES = Path(__file__).resolve().parent
TUNED = "tuned"
ON_CPU = ("--device", "cpu", "--no-recheck")
PAUSED = 3


def synth(options: argparse.Namespace) -> None:
    kinds = ("--operator", OPERATORS, "--level", 2, "--dtype", "float32", "--varying", 0, "--device", "cpu")
    kernelgrove("synth", "--count", 3 * options.problems, *kinds, "--out", "all.jsonl")
    drawn = map(json.loads, Path("all.jsonl").read_text().splitlines())
    short = [row for row in drawn if len(row["operators"]) <= LONGEST_CHAIN][: options.problems]
    for row in short:
        # Training time goes with the number of tokens, and the docstrings only repeat the code.
        row["code"] = DOCSTRING.sub("", row["code"])
        del row["id"]
    write_rows("problems.jsonl", short)


def run(options: argparse.Namespace) -> None:
    translate_once = ("--rounds", 0, "--attempts", 1)
    kernelgrove("run", "problems.jsonl", "--max-bytes", "256KB", *translate_once, "--out", "rules", *ON_CPU)


def export(options: argparse.Namespace) -> None:
    kernelgrove("export", "rules", "--out", "dataset", "--test-share", options.test_share)
    if not rows("sft", "train") or not rows("rl", "test"):
        raise SystemExit("One of the splits is empty: give more --problems, or another --test-share.")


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


def before(options: argparse.Namespace) -> None:
    score(options.model, options)


def train(options: argparse.Namespace) -> None:
    schedule = ("--steps", options.steps, "--learning-rate", options.learning_rate, "--warmup-steps", 5)
    tuning = ("--model", options.model, "--freeze", options.freeze, *schedule, "--out", TUNED, "--resume")
    model_script("train.py", options, "sft", Path("dataset").resolve(), *tuning)


def after(options: argparse.Namespace) -> None:
    score(TUNED, options)


def search(options: argparse.Namespace) -> None:
    write_rows("searched.jsonl", rows("rl", "test")[: options.searched])
    one_branch = ("--rounds", 1, "--ideas", 1, "--branches", 1, "--beam", 1, "--repairs", 0)
    with_model(TUNED, "search", options, "run", "searched.jsonl", "--style", "short", *one_branch)


STAGES = {stage.__name__: stage for stage in (synth, run, export, nearest, before, train, after, search)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--problems", type=int, default=360)
    parser.add_argument("--test-share", type=float, default=0.32, help="the part of them to hold out")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hub id, or an absolute path")
    parser.add_argument("--steps", type=int, default=150, help="of training, one row each")
    parser.add_argument("--learning-rate", type=float, default=7e-4)
    parser.add_argument("--freeze", type=int, default=12, help="the lowest layers, which are not trained")
    parser.add_argument("--reply-tokens", type=int, default=480, help="just over the longest training answer")
    parser.add_argument("--searched", type=int, default=10, help="held-out problems that the tuned model searches")
    parser.add_argument("--threads", type=int, default=1, help="for training and for the model's answers")
    parser.add_argument("--only", nargs="+", choices=STAGES, default=STAGES, help="run only these stages")
    options = parser.parse_args()

    (options.out / "done").mkdir(parents=True, exist_ok=True)
    os.chdir(options.out)
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    for name, stage in STAGES.items():
        if name in options.only and not (done := Path("done", name)).exists():
            print(f"== {name}", flush=True)
            began = time.monotonic()
            stage(options)
            done.write_text(f"{time.monotonic() - began:.0f} s\n")
    if all(Path("done", name).exists() for name in STAGES):
        print(f"== {len({row['family'] for row in rows('rl', 'test')})} held-out problem families", flush=True)
        kernelgrove("eval", "--out", "eval")
        kernelgrove("status", "search")


def score(model: str, options: argparse.Namespace) -> None:
    with_model(model, "eval", options, "eval", "dataset", "--split", "test")


def with_model(model: str, out: str, options: argparse.Namespace, *command: object) -> None:
    """The command writes its requests and pauses. The model answers them, and the same command goes on."""
    Path("greedy.toml").write_text("temperature = 0\n")
    asking = ("--model", model, "--batch", "--config", "greedy.toml", "--reply-tokens", options.reply_tokens)
    while kernelgrove(*command, *asking, "--out", out, *ON_CPU, may_pause=True) == PAUSED:
        model_script("answer_batch.py", options, out, model)


def rows(config: str, split: str) -> list[dict]:
    shards = sorted(Path("dataset", config).glob(f"{split}-*.parquet"))
    return [row for shard in shards for row in pq.read_table(shard).to_pylist()]


def write_rows(name: str, found: list[dict]) -> None:
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in found))


def kernelgrove(*arguments: object, may_pause: bool = False) -> int:
    return python("-m", "kernelgrove", *arguments, allowed=PAUSED if may_pause else 0)


def model_script(name: str, options: argparse.Namespace, *arguments: object) -> None:
    python(EXAMPLES / name, *arguments, OMP_NUM_THREADS=str(options.threads))


def python(*arguments: object, allowed: int = 0, **environment: str) -> int:
    status = subprocess.run([sys.executable, *map(str, arguments)], env=os.environ | environment).returncode
    if status not in (0, allowed):
        raise SystemExit(status)
    return status


if __name__ == "__main__":
    main()
