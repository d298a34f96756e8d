"""What a drop-in's checks cost, and how much of its label each package keeps when it is called in a loop.

    python benchmarks/dropin_cost.py runs/starters/kernels

For each package, and each size at which it was timed, the reference, the bare kernel and the drop-in take turns.
"checks" is the drop-in's host time in a call, measured with a function that does nothing in the kernel's place.
"""

import argparse
import importlib.util
import json
import statistics
import sys
import time
import warnings
from pathlib import Path

import torch


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("collection", type=Path)
    parser.add_argument("--json", type=Path, help="where to write the rows too")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{'label':>6} {'bare':>6} {'drop-in':>7} {'checks':>9}  package")
    rows = []
    for build in sorted(options.collection.glob("packages/*/build/torch-*")):
        with torch.no_grad():
            for row in measure(build):
                rows.append(row)
                figures = "{label:6.2f} {bare:6.2f} {drop_in:7.2f} {checks_us:6.1f} us".format(**row)
                print(figures, "", row["package"], row["sizes"] or "", row["fallback"] or "", flush=True)
                if options.json:
                    options.json.write_text(json.dumps(rows, indent=1))
    if ran := [row for row in rows if not row["fallback"]]:
        kept = statistics.geometric_mean(row["drop_in"] / row["label"] for row in ran)
        print(f"The drop-ins keep {kept:.0%} of their labels; the lowest runs at {min(r['drop_in'] for r in ran):.2f}x")


def measure(build):
    spec = importlib.util.spec_from_file_location(build.parents[1].name.replace("-", "_"), build / "__init__.py")
    kernel = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(kernel)
    device, training = kernel.VERIFIED["device"], kernel.VERIFIED["mode"] == "train"
    with torch.device(device):
        reference, model = (make(*kernel.get_init_inputs()).train(training) for make in (kernel.Model, kernel.ModelNew))
        model(*kernel.get_inputs())
    if not (instance := model._kernel_dispatcher._instance):
        print(f"{build.parents[1].name} does not run here: {model.fallback_reason}")
        return
    timing = json.loads((build.parents[1] / "measurements.json").read_text())["verdict"]["timing"]
    for point in timing.get("by_size") or [timing]:
        with torch.device(device):
            inputs = kernel.get_inputs(**point.get("sizes", {}))
        turns = [[in_a_loop(one, inputs, device) for one in (reference, instance._module, model)] for _ in range(6)][1:]
        fallback, call = model.fallback_reason, instance.call
        instance.call = nothing = lambda *_: None
        attempt = model._kernel_dispatcher.attempt
        checks = min(in_a_loop(attempt, (tuple(inputs), {}), "cpu") for _ in range(100))
        instance.call = call
        yield {
            "package": kernel.VERIFIED["name"],
            "sizes": point.get("sizes"),
            "label": point["eager"]["median"],
            "bare": statistics.median(theirs / bare for theirs, bare, _ in turns),
            "drop_in": statistics.median(theirs / ours for theirs, _, ours in turns),
            "checks_us": (checks - min(in_a_loop(nothing, inputs, "cpu") for _ in range(100))) * 1e6,
            "fallback": fallback,
        }


def in_a_loop(function, inputs, device, calls=20):
    """Seconds a call."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    started = time.perf_counter()
    for _ in range(calls):
        function(*inputs)
    wait()
    return (time.perf_counter() - started) / calls


if __name__ == "__main__":
    main()
