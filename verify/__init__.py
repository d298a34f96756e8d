"""Decides whether a kernel is right, its own, and how fast. Importing this does not import torch."""

from ..schemas import Problem, Verdict, VerifySettings
from .build.builder import Build, Builder
from .client import VerifierClient
from .replies import extract_code
from .reward import KernelReward, compute_score
from .toolchain import gpu_count, require_toolchain
from .verifier import Verifier

__all__ = [
    "Build",
    "Builder",
    "KernelReward",
    "Problem",
    "Verdict",
    "Verifier",
    "VerifierClient",
    "VerifySettings",
    "compute_score",
    "extract_code",
    "gpu_count",
    "require_toolchain",
]
