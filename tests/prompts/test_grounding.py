import pytest
from kernelgrove.prompts.grounding import grounded

PROMPT = "It takes 0.2017 ms: a speedup of 1.274. It reaches 2,841 GB/s, 93% of the ceiling. x = 64;"


@pytest.mark.parametrize(
    "sentence",
    [
        "It takes 201.7 us.",
        "It takes 0.20 ms at 2.8 TB/s, or 93%.",
        "It is at 1.27x.",
        "Unroll 4x, with 16x64 tiles and 48 KiB for the last rows.",
    ],
)
def test_what_the_prompt_shows_stays(sentence):
    assert grounded(f"Fuse it. {sentence}", PROMPT) == f"Fuse it. {sentence}"


@pytest.mark.parametrize(
    "sentence",
    [
        "It takes 0.21 ms.",
        "Expect 185-195 us.",
        "DRAM is at 64%.",
        "It reaches 93 TFLOP/s.",
        "The other kernel had a speedup of 1.5.",
        "Two earlier attempts spilled.",
        "Overlap lost on an older kernel.",
        "Clusters were tried and lost.",
    ],
)
def test_what_it_does_not_show_goes(sentence):
    assert grounded(f"Fuse it. {sentence} Keep the rest.", PROMPT) == "Fuse it. Keep the rest."
