"""Write new problems, with no model and no GPU.

from kernelgrove.generate.problems.synth import SynthSettings, synthesize

summary = synthesize("problems.jsonl", 1000, SynthSettings(seed=1, device="cuda"))
"""

from .settings import SynthSettings
from .write import SynthSummary, synthesize

__all__ = ["SynthSettings", "SynthSummary", "synthesize"]
