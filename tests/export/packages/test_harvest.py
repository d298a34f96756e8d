"""The three steps on a real model: extract, run, apply."""

import json

import pytest
import torch
from command_line import kernelgrove
from kernelgrove.export import package_kernels

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_smollm2_generates_through_the_swapped_layers(tmp_path, install):
    import transformers

    # In float32, since a CPU without bfloat16 instructions takes ten times as long.
    options = ["--device=cpu", "--dtype=float32", "--size=batch=1", "--size=tokens=1:8:40", "--min-share=0.003"]
    done = kernelgrove("extract", MODEL, "--out", tmp_path / "layers", "--json", *options)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    calls = {layer["name"]: len(layer["places"]) for layer in found["layers"]}
    assert calls.items() >= {"llama_mlp": 30, "llama_rms_norm": 61, "apply_rotary_pos_emb": 30}.items()
    assert 0 < found["share"] < 1 and found["ceiling"] == pytest.approx(1 / (1 - found["share"]))

    problems = [tmp_path / "layers" / name for name in ("llama_rms_norm.py", "apply_rotary_pos_emb.py")]
    options = ["--device=cpu", "--rounds=0", "--ideas=1", "--branches=1", "--no-recheck"]
    done = kernelgrove("run", *problems, "--out", tmp_path / "run", *options)
    assert done.returncode == 0, done.stderr
    # Whether and where a kernel wins depends on the machine's load, so all are packaged, and used at every size.
    package_kernels([tmp_path / "run"], tmp_path / "best", everything=True)
    for path in (tmp_path / "best").rglob("verified.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"by_size": []}))

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    prompt = tokenizer("The capital of France is", return_tensors="pt")
    settings = {"max_new_tokens": 4, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    expected, names = model.generate(**prompt, **settings), list(model.state_dict())

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "builds"))
        applied = install(tmp_path / "best").apply(model)
    assert len(applied.swapped) == 91 and list(model.state_dict()) == names, applied
    fallbacks = []
    model.register_forward_hook(lambda *_: fallbacks.append(applied.fallbacks()))
    got = model.generate(**prompt, **settings)
    assert fallbacks == [{}] * 4 and "Paris" in tokenizer.decode(got.sequences[0])
    torch.testing.assert_close(got.logits, expected.logits, rtol=1e-3, atol=1e-3)
