"""Trains a model on a kernelgrove dataset with TRL. The rows go in as they are.

    pip install trl
    python examples/train.py sft DATASET
    python examples/train.py dpo DATASET
    python examples/train.py grpo DATASET

DATASET is an exported folder or a Hub id. The defaults take a few steps with a small model, to show that it works.
GRPO verifies each answer on this machine, so it needs the kind of device that the rows were made for.
"""

import argparse
import contextlib

import torch
from datasets import load_dataset
from kernelgrove.schemas import VerifySettings
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("method", choices=["sft", "dpo", "grpo"])
    parser.add_argument("dataset")
    parser.add_argument("--config", help="sft (the default), repair or trajectories; only for the method sft")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--max-length", type=int, default=8192, help="tokens; TRL's own default cuts kernels short")
    parser.add_argument("--max-completion", type=int, default=4096, help="tokens that GRPO generates for an answer")
    parser.add_argument("--out", default="runs/trained")
    options = parser.parse_args()

    config = options.config or {"sft": "sft", "dpo": "dpo", "grpo": "rl"}[options.method]
    rows = load_dataset(options.dataset, config, split="train")
    common = {
        "output_dir": options.out,
        "max_steps": options.steps,
        "per_device_train_batch_size": 2 if options.method == "grpo" else 1,
        "logging_steps": 1,
        "bf16": torch.cuda.is_available(),
        "report_to": "none",
    }
    with contextlib.ExitStack() as stack:
        if options.method == "sft":
            arguments = SFTConfig(max_length=options.max_length, **common)
            trainer = SFTTrainer(options.model, args=arguments, train_dataset=rows)
        elif options.method == "dpo":
            arguments = DPOConfig(max_length=options.max_length, **common)
            trainer = DPOTrainer(options.model, args=arguments, train_dataset=rows)
        else:
            from kernelgrove.verify import KernelReward

            reward = stack.enter_context(contextlib.closing(KernelReward(settings_of(rows))))
            arguments = GRPOConfig(num_generations=2, max_completion_length=options.max_completion, **common)
            trainer = GRPOTrainer(options.model, reward_funcs=reward, args=arguments, train_dataset=rows)
        trainer.train()
        trainer.save_model()


def settings_of(rows) -> VerifySettings:
    """The reward must hold answers to the rules that the prompts state."""
    rules = set(zip(rows["device"], rows["mode"], rows["accepted_precision"], strict=True))
    if len(rules) > 1:
        raise SystemExit(f"The prompts state different rules: {sorted(rules)}. Export runs of one kind.")
    device, mode, precision = rules.pop()
    return VerifySettings(device=device, mode=mode, precision=precision)


if __name__ == "__main__":
    main()
