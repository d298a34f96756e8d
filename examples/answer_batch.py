"""Answers a run's batch requests with transformers on a CPU, greedily and many at once.

    python examples/answer_batch.py RUN MODEL

MODEL is a folder or a Hub id, spelled as the run has it. Replies are added to RUN/batch/replies.jsonl as they are made,
and the same command goes on from there. On a GPU, use a real server instead.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import torch
from tqdm import tqdm
from transformers import AttentionInterface, AttentionMaskInterface, AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("model")
    parser.add_argument("--batch-size", type=int, default=40)
    options = parser.parse_args()

    replies = options.run / "batch" / "replies.jsonl"
    answered = {reply["custom_id"] for reply in read(replies)} if replies.exists() else set()
    asked = (request for file in sorted(replies.parent.glob("requests*.jsonl")) for request in read(file))
    waiting = [each for each in asked if each["body"]["model"] == options.model and each["custom_id"] not in answered]
    if not waiting:
        raise SystemExit(f"{replies.parent} holds no unanswered request for {options.model}")
    waiting.sort(key=lambda request: len(str(request["body"]["messages"])))  # so that a batch needs little padding

    AttentionInterface.register("grouped", grouped_attention)
    AttentionMaskInterface.register("grouped", AttentionMaskInterface()["sdpa"])
    tokenizer = AutoTokenizer.from_pretrained(options.model, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32, attn_implementation="grouped")
    for start in tqdm(range(0, len(waiting), options.batch_size), options.model, unit="batch"):
        made = answer(model, tokenizer, waiting[start : start + options.batch_size])
        lines = [json.dumps(reply) + "\n" for reply in made]
        with replies.open("a") as file:
            file.writelines(lines)


def answer(model, tokenizer, requests: list[dict]) -> Iterator[dict]:
    bodies = [request["body"] for request in requests]
    limits = [body.get("max_completion_tokens") or body["max_tokens"] for body in bodies]
    prompts = tokenizer.apply_chat_template(
        [body["messages"] for body in bodies], add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    texts = model.generate(
        **prompts, max_new_tokens=max(limits), do_sample=False, use_cache=True, cache_implementation="static"
    )
    written = texts[:, prompts["input_ids"].shape[1] :].tolist()
    for request, limit, mask, tokens in zip(requests, limits, prompts["attention_mask"], written, strict=True):
        ended = tokenizer.eos_token_id in tokens[:limit]
        tokens = tokens[: tokens.index(tokenizer.eos_token_id) + 1 if ended else limit]
        message = {"role": "assistant", "content": tokenizer.decode(tokens, skip_special_tokens=True)}
        body = {
            "choices": [{"message": message, "finish_reason": "stop" if ended else "length"}],
            "usage": {"prompt_tokens": int(mask.sum()), "completion_tokens": len(tokens)},
        }
        yield {"custom_id": request["custom_id"], "response": {"status_code": 200, "body": body}}


def grouped_attention(module, query, key, value, mask, scaling=None, **others):
    """For one new token, the heads that share keys go in as a sequence. Else the cache is copied for each head."""
    batch, heads, length, width = query.shape
    if length > 1 or mask is None:
        return AttentionInterface()["sdpa"](module, query, key, value, mask, scaling=scaling, **others)
    filled = int(mask.flatten(0, 2).any(0).nonzero().max()) + 1
    result = torch.nn.functional.scaled_dot_product_attention(
        query.reshape(batch, key.shape[1], -1, width),
        key[:, :, :filled],
        value[:, :, :filled],
        mask[..., :filled],
        scale=scaling,
    )
    return result.reshape(batch, 1, heads, width), None


def read(file: Path) -> list[dict]:
    return [json.loads(line) for line in file.read_text().splitlines()]


if __name__ == "__main__":
    main()
