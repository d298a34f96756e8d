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
from pathlib import Path

import torch
from datasets import load_dataset
from kernelgrove.schemas import VerifySettings
from transformers import AutoTokenizer
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer


class CpuSFTTrainer(SFTTrainer):
    """The same loss. On a CPU, TRL also computes the prompt's logits, and all of them twice."""

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs["labels"][:, 1:]
        scored = (labels != -100).any(0).nonzero()[:, 0]
        logits = model(inputs["input_ids"], inputs["attention_mask"], logits_to_keep=scored, use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels[:, scored].flatten())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("method", choices=["sft", "dpo", "grpo"])
    parser.add_argument("dataset")
    parser.add_argument("--config", help="sft (the default), ideas, repair or trajectories; only for the method sft")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--learning-rate", type=float, help="default: TRL's for the method")
    parser.add_argument("--warmup-steps", type=int, default=0, help="the rate rises for so many, then falls to 0")
    parser.add_argument(
        "--freeze", type=int, metavar="N", help="to save time, fix the embeddings and the first N layers"
    )
    parser.add_argument("--max-length", type=int, help="leave out rows of more tokens; no row is ever cut")
    parser.add_argument("--max-completion", type=int, default=4096, help="tokens that GRPO generates for an answer")
    parser.add_argument("--out", default="runs/trained")
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint in --out, if any")
    options = parser.parse_args()

    config = options.config or {"sft": "sft", "dpo": "dpo", "grpo": "rl"}[options.method]
    rows = load_dataset(options.dataset, config, split="train")
    if options.max_length:
        tokenizer, before = AutoTokenizer.from_pretrained(options.model), len(rows)
        rows = rows.filter(lambda row: tokens_of(row, tokenizer) <= options.max_length)
        print(f"{len(rows)} of {before} rows have at most {options.max_length} tokens")
    common = {
        "output_dir": options.out,
        "max_steps": options.steps,
        "per_device_train_batch_size": 2 if options.method == "grpo" else 1,
        "warmup_steps": options.warmup_steps,
        "adam_beta2": 0.95,  # In a short run, the default never forgets the first, large gradients.
        "logging_steps": 1,
        "bf16": torch.cuda.is_available(),
        "report_to": "none",
        "save_steps": 25,
        "save_total_limit": 1,
        # It saves memory at the cost of time, which pays only for long rows.
        "gradient_checkpointing": options.method != "sft"
        or "length" not in rows.column_names
        or max(rows["length"]) > 12_000,
    }
    if options.learning_rate:
        common["learning_rate"] = options.learning_rate
    with contextlib.ExitStack() as stack:
        if options.method == "sft":
            arguments = SFTConfig(max_length=None, **common)  # TRL's default cuts kernels short.
            kind = SFTTrainer if torch.cuda.is_available() else CpuSFTTrainer
            trainer = kind(options.model, args=arguments, train_dataset=rows)
        elif options.method == "dpo":
            arguments = DPOConfig(max_length=None, **common)
            trainer = DPOTrainer(options.model, args=arguments, train_dataset=rows)
        else:
            from kernelgrove.verify import KernelReward

            reward = stack.enter_context(contextlib.closing(KernelReward(settings_of(rows))))
            arguments = GRPOConfig(num_generations=2, max_completion_length=options.max_completion, **common)
            trainer = GRPOTrainer(options.model, reward_funcs=reward, args=arguments, train_dataset=rows)
        if options.freeze is not None:
            trainer.model.get_input_embeddings().requires_grad_(False)
            trainer.model.get_decoder().layers[: options.freeze].requires_grad_(False)
        trainer.train(resume_from_checkpoint=options.resume and any(Path(options.out).glob("checkpoint-*")))
        trainer.save_model()


def tokens_of(row, tokenizer) -> int:
    """Of its longest conversation."""
    answers = [row[column] for column in ("completion", "chosen", "rejected", "messages") if column in row] or [[]]
    texts = (tokenizer.apply_chat_template(row.get("prompt", []) + answer, tokenize=False) for answer in answers)
    return max(len(tokenizer(text, add_special_tokens=False)["input_ids"]) for text in texts)


def settings_of(rows) -> VerifySettings:
    """The reward must hold answers to the rules that the prompts state."""
    rules = set(zip(rows["device"], rows["mode"], rows["accepted_precision"], strict=True))
    if len(rules) > 1:
        raise SystemExit(f"The prompts state different rules: {sorted(rules)}. Export runs of one kind.")
    device, mode, precision = rules.pop()
    return VerifySettings(device=device, mode=mode, precision=precision)


if __name__ == "__main__":
    main()
