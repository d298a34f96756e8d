"""Makes three real architectures faster with `extract`, `run` and `apply`, and times them from end to end.

    python benchmarks/real_models.py --out runs/models
    python benchmarks/real_models.py --out runs/toys --device cpu --toy --stages extract,run,time

The models are built from configs, with random weights, and the built-in rules write the kernels. No size that is timed
here was timed in the search. Each stage adds to OUT/results.json, so stages and models can be run one by one.
"""

import argparse
import contextlib
import copy
import json
import os
import statistics
import subprocess
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LLAMA_1B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
}
GPT2 = {"architectures": ["GPT2LMHeadModel"], "model_type": "gpt2", "dtype": "float16"}
RESNET_50 = {"architectures": ["ResNetForImageClassification"], "model_type": "resnet", "dtype": "float32"}
# For each: the config, extract's options, and the (batch, tokens) to time. Decoding is one token after such a prompt.
MODELS = {
    "llama": (LLAMA_1B, [], {"prefill": [(1, 700), (1, 200), (3, 1100)], "decode": [(1, 200), (3, 200)]}),
    "resnet": (RESNET_50, ["--top", "4"], {"images": [(40, 0), (7, 0)]}),
    "gpt2": (GPT2, ["--top", "1"], {"prefill": [(5, 900), (1, 200)]}),
}
TOY_LLAMA = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "vocab_size": 256}
TOY_RESNET = {"depths": [2], "hidden_sizes": [32], "embedding_size": 8, "image_size": 64}
TOYS = {
    "llama": (
        LLAMA_1B | TOY_LLAMA | {"num_attention_heads": 4, "num_key_value_heads": 2},
        ["--min-share", "0.001", "--top", "3"],
        {},
    ),
    "resnet": (RESNET_50 | TOY_RESNET, ["--top", "1"], {"images": [(5, 0)]}),
    "gpt2": (
        GPT2 | {"dtype": "float32", "n_embd": 64, "n_head": 4, "n_layer": 2, "vocab_size": 256},
        ["--top", "1"],
        {},
    ),
}
TOY_WORK = {"prefill": [(1, 50)], "decode": [(3, 9)]}
STAGES = ("extract", "run", "time", "compile")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--models", default=",".join(MODELS))
    parser.add_argument("--stages", default=",".join(STAGES))
    parser.add_argument("--toy", action="store_true", help="tiny models, to try the script")
    parser.add_argument("--search", default="--rounds 1 --ideas 1 --branches 1 --beam 1", help="options for `run`")
    parser.add_argument("--limit", type=float, default=400, help="seconds for any one command")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.out = options.out.resolve()
    if options.child:
        return measure(options, *options.child)
    options.out.mkdir(parents=True, exist_ok=True)
    models, path = options.models.split(","), options.out / "results.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    stages = {"extract": extract, "run": search, "time": time_models, "compile": time_compiled}
    for stage in options.stages.split(","):
        started = time.monotonic()
        print(f"== {stage}", flush=True)
        for name, result in stages[stage](options, models):
            results.setdefault(stage, {}).update({name: result, "seconds": round(time.monotonic() - started)})
            path.write_text(json.dumps(results, indent=1))
            print(f"{results[stage]['seconds']:4} s  {name}: {json.dumps(result)}", flush=True)


def kernelgrove(options, log, *words):
    """The command's JSON, or what went wrong."""
    command = [sys.executable, "-m", "kernelgrove", *map(str, words), "--json"]
    with (options.out / f"{log}.log").open("w+") as errors:
        try:
            done = subprocess.run(command, stdout=subprocess.PIPE, stderr=errors, text=True, timeout=options.limit)
            return json.loads(done.stdout.splitlines()[-1])
        except (subprocess.TimeoutExpired, IndexError, ValueError) as error:
            errors.seek(0)
            return {"error": f"{type(error).__name__}: {errors.read()[-600:]}"}


def described(options, name):
    config, more, work = (TOYS if options.toy else MODELS)[name]
    return config, more, work or TOY_WORK


def extract(options, models):
    for name in models:  # One at a time, or the shares would be those of a shared device.
        config, more, _ = described(options, name)
        (folder := options.out / "configs" / name).mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(config))
        words = ["extract", folder, "--out", options.out / "problems" / name, "--device", options.device, *more]
        found = kernelgrove(options, f"extract-{name}", *words)
        found["layers"] = [(one["name"], len(one["places"]), round(one["share"], 3)) for one in found.get("layers", ())]
        found["left"] = [(one["layer"], one["calls"], round(one["share"], 3)) for one in found.get("left", ())]
        yield name, found


def search(options, models):
    folders = [folder for name in models if (folder := options.out / "problems" / name).is_dir()]
    words = ["--out", options.out / "run", "--device", options.device, "--no-compile-baseline", *options.search.split()]
    ran = kernelgrove(options, "run", "run", *folders, *words)
    # On a busy CPU no toy kernel is sure to win, and the later stages would have nothing to try.
    words = ["package", options.out / "run", "--out", options.out / "kernels", *["--all"] * options.toy]
    packaged = kernelgrove(options, "package", *words)
    columns = ("name", "speedup", "drop_in_speedup", "packaged", "caveat")
    kernels = [[kernel[column] for column in columns] for kernel in packaged.get("kernels", ())]
    errors = [one["error"] for one in (ran, packaged) if "error" in one]
    yield from {"kernels": kernels, "without_kernel": packaged.get("without_kernel"), "errors": errors}.items()


def time_models(options, models):
    return in_children(options, [(name, "applied", "all") for name in models])


def time_compiled(options, models):
    kinds = [(name, kind) for name in models for kind in described(options, name)[2]]
    return in_children(options, [(name, way, kind) for name, kind in kinds for way in ("compiled", "applied+compiled")])


def in_children(options, jobs):
    """They start and compile side by side. Then each has the machine to itself while it is timed."""

    def start(job):
        words = ["--out", options.out, "--device", options.device, *["--toy"] * options.toy, "--child", *job]
        environment = {"TORCHINDUCTOR_COMPILE_THREADS": "4"} | os.environ
        with (options.out / f"{'-'.join(job)}.log").open("w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors, "text": True}
            return subprocess.Popen([sys.executable, __file__, *map(str, words)], env=environment, **pipes)

    def answer(child, seconds):
        try:
            return json.loads(readers.submit(child.stdout.readline).result(max(1, seconds)))
        except (TimeoutError, ValueError) as error:
            child.kill()
            return {"error": f"no answer ({type(error).__name__}); see its log"}

    children, deadline = {job: start(job) for job in jobs}, time.monotonic() + options.limit
    readers = ThreadPoolExecutor(2 * len(jobs))
    try:
        results = {job: answer(child, deadline - time.monotonic()) for job, child in children.items()}
        for job, child in children.items():
            if "error" not in results[job]:
                with contextlib.suppress(OSError):
                    print(file=child.stdin, flush=True)
                results[job] |= answer(child, options.limit)
            yield " ".join(job), results[job]
    finally:
        for child in children.values():
            child.kill()
            child.wait()


def measure(options, *job):
    """Answers once when it is ready, and once more when it has had its turn."""
    answers, sys.stdout = sys.stdout, sys.stderr
    try:
        import torch

        with torch.no_grad():
            for answer in Measurement(options, *job).steps():
                print(json.dumps(answer), file=answers, flush=True)
                sys.stdin.readline()
    except Exception:
        traceback.print_exc()
        print(json.dumps({"error": traceback.format_exc()[-900:]}), file=answers, flush=True)


class Measurement:
    def __init__(self, options, name, way, only):
        import torch
        import transformers

        self.torch, self.device, self.way, self.out = torch, options.device, way, options.out
        given, _, work = described(options, name)
        self.work = [(kind, *sizes) for kind, every in work.items() for sizes in every]
        if only != "all":  # Compiling takes long, so one size stands for its kind.
            self.work = [(only, *work[only][0])]
        self.config, self.dtype = transformers.AutoConfig.for_model(**given), getattr(torch, given["dtype"])
        torch.manual_seed(0)
        with torch.device(self.device):
            self.eager = getattr(transformers, given["architectures"][0])._from_config(self.config, dtype=self.dtype)
        if name == "resnet":  # Without fitting running statistics, activations would grow from block to block.
            for _ in range(30 if self.device == "cuda" else 3):
                self.eager.train()(**self.inputs("images", 8, 0))
        self.eager.eval()

    def steps(self):
        # The same weights, and not a copy, so that both sides read the same memory.
        ours = copy.deepcopy(self.eager, {id(one): one for one in self.eager.parameters()})
        ready, applied = {}, None
        if self.way != "compiled":
            sys.path.insert(0, str(self.out / "kernels"))
            import grove_kernels

            started, applied = time.monotonic(), grove_kernels.apply(ours)
            print(applied, file=sys.stderr)
            ready = {"swapped": len(applied.swapped), "apply_s": round(time.monotonic() - started, 1)}
        if self.way != "applied":
            ours = self.torch.compile(ours, dynamic=False)  # One graph for each size, as it is at its best.
        wide = copy.deepcopy(self.eager).double()
        calls = {work: self.calls(ours, *work) for work in self.work}
        distances = {work: self.distances(wide, both, *work) for work, both in calls.items()}
        del wide
        self.torch.cuda.empty_cache()
        yield ready
        results = {}
        for work, (eager, other) in calls.items():
            results[" ".join(map(str, work))] = result = self.compare(eager, other) | distances[work]
            if self.way == "applied":
                result["fell_back"] = Counter(applied.fallbacks().values())
            elif applied:
                routes = applied._routes.values()
                result["ran_a_kernel"] = sum(any(not one.objection for one in route.dispatchers) for route in routes)
        yield results

    def inputs(self, kind, batch, tokens):
        self.torch.manual_seed(batch + tokens)
        if kind == "images":
            side = getattr(self.config, "image_size", 224)
            return {"pixel_values": self.torch.randn(batch, 3, side, side, device=self.device, dtype=self.dtype)}
        ids = self.torch.randint(self.config.vocab_size, (batch, tokens), device=self.device)
        # As generate() calls it: with a cache and each sequence's positions, and for the last token's logits alone.
        positions = self.torch.arange(tokens, device=self.device).repeat(batch, 1)
        return {"input_ids": ids, "position_ids": positions, "use_cache": True, "logits_to_keep": 1}

    def call(self, model, kind, batch, tokens, prefill):
        inputs = self.inputs(kind, batch, tokens)
        if kind == "images":
            pixels = inputs["pixel_values"].to(next(model.parameters()).dtype)
            return lambda: model(pixel_values=pixels).logits
        if kind == "prefill":
            return lambda: model(**inputs).logits
        cache = prefill(**inputs).past_key_values
        step = inputs | {"input_ids": inputs["input_ids"][:, :1].clone(), "past_key_values": cache}
        step["position_ids"] = inputs["position_ids"][:, -1:] + 1
        before = [(layer, layer.keys, layer.values) for layer in cache.layers]

        def decode():
            for layer, keys, values in before:
                layer.keys, layer.values = keys, values
            return model(**step).logits

        return decode

    def calls(self, ours, *work):
        both = [self.call(model, *work, prefill=self.eager) for model in (self.eager, ours)]
        for call in both * 3:
            call()
        return both

    def distances(self, wide, both, *work):
        """Relative L2 distances of the logits from those of a float64 copy."""
        truth, found = self.call(wide, *work, prefill=wide)(), [call() for call in both]
        pytorch, error = (float(f"{(one.double() - truth).norm() / truth.norm():.3g}") for one in found)
        return {"distance": error, "pytorch_distance": pytorch}

    def compare(self, eager, other):
        """In turns, so that a drifting clock favours neither."""
        wait = self.torch.cuda.synchronize if self.device == "cuda" else lambda: None

        def ms(call):
            wait()
            started = time.perf_counter()
            for _ in range(3):
                call()
            wait()
            return (time.perf_counter() - started) / 3 * 1e3

        pairs = [(ms(eager), ms(other)) for _ in range(10)][1:]
        eager_ms, other_ms = (round(statistics.median(side), 3) for side in zip(*pairs, strict=True))
        return {"eager_ms": eager_ms, "ms": other_ms, "speedup": round(statistics.median(a / b for a, b in pairs), 3)}


if __name__ == "__main__":
    main()
