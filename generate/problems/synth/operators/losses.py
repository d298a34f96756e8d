"""Losses, one for each row or position: the mean over a whole batch would be nearly the same for every input."""

from typing import Any

from ..draft import Draft, Value
from .reductions import without_width
from .registry import FLAT, Group

loss = Group("loss", "ending", reshapes=True, weight=0.5)
_TARGETS = {
    "real": ("target", "torch.randn({shape}<dtype>)", ""),
    "binary": ("labels", "(torch.rand({shape}) < 0.3).to(torch.<name>)", "zeros and ones"),
    "signs": ("labels", "(2 * torch.randint(0, 2, {tuple}) - 1).to(torch.<name>)", "-1 or 1"),
    "counts": ("counts", "torch.randint(0, 5, {tuple}).to(torch.<name>)", "whole numbers"),
    "logits": ("teacher_logits", "torch.randn({shape}<dtype>)", ""),
}


def _against(name: str, phrase: str, target: str, *lines: str, passes: float, **traits: Any) -> None:
    @loss(name, phrase, **traits)
    def write(draft: Draft, x: Value) -> Value:
        variable, draw, note = _TARGETS[target]
        y = draft.input(variable, x.shape, draw, note)
        *before, last = (line.format(x=x, y=y, dim=x.axis) for line in lines)
        for line in before:
            draft.line(line)
        return draft.averaged(draft.step(x.branch("loss"), last, without_width(x), passes=2 * passes), x.width)


def _builtin(name: str, phrase: str, target: str, call: str, passes: float, options: str = "", **traits: Any) -> None:
    line = f'F.{call}({{x}}, {{y}}, {options}reduction="none").mean(dim={{dim}})'
    _against(name, phrase, target, line, passes=passes, **traits)


_builtin("MSELoss", "the mean squared error from a target", "real", "mse_loss", 2)
_builtin("L1Loss", "the mean absolute error from a target", "real", "l1_loss", 3)
_builtin("HuberLoss", "the Huber loss against a target", "real", "huber_loss", 2, "delta=0.5, ")
_builtin("SmoothL1Loss", "the smooth L1 loss against a target", "real", "smooth_l1_loss", 2)
_builtin("BCELoss", "binary cross-entropy", "binary", "binary_cross_entropy_with_logits", 5.5, avoids="squashed")
_builtin("SoftMarginLoss", "the soft margin loss", "signs", "soft_margin_loss", 5, avoids="squashed", weight=0.3)
_builtin("PoissonLoss", "a Poisson log-likelihood loss", "counts", "poisson_nll_loss", 4.5, weight=0.3)
_against("HingeLoss", "the hinge loss", "signs", "torch.clamp(1.0 - {x} * {y}, min=0.0).mean(dim={dim})", passes=4)
_against(
    "CharbonnierLoss", "the Charbonnier loss", "real", "torch.sqrt(({x} - {y}) ** 2 + 1e-3).mean(dim={dim})", passes=5
)
_against(
    "CosineLoss",
    "the cosine distance from a target",
    "real",
    "1.0 - F.cosine_similarity({x}, {y}, dim={dim})",
    passes=5.5,
    float32_only=True,
)
_against(
    "PinballLoss",
    "the pinball loss for the 0.9 quantile",
    "real",
    "error = {y} - {x}",
    "torch.maximum(0.9 * error, -0.1 * error).mean(dim={dim})",
    passes=5.5,
    weight=0.3,
)
_against(
    "FocalLoss",
    "the sigmoid focal loss",
    "binary",
    'bce = F.binary_cross_entropy_with_logits({x}, {y}, reduction="none")',
    "((1.0 - torch.exp(-bce)) ** 2 * bce).mean(dim={dim})",
    passes=11,
    avoids="squashed",
)
_against(
    "DiceLoss",
    "the Dice loss",
    "binary",
    "probs = torch.sigmoid({x})",
    "overlap = (probs * {y}).sum(dim={dim})",
    "1.0 - (2.0 * overlap + 1.0) / (probs.sum(dim={dim}) + {y}.sum(dim={dim}) + 1.0)",
    passes=4,
    avoids="squashed",
)
_against(
    "KLDivLoss",
    "the KL divergence from a teacher's distribution",
    "logits",
    "log_student = F.log_softmax({x}, dim={dim})",
    "log_teacher = F.log_softmax({y}, dim={dim})",
    'F.kl_div(log_student, log_teacher, reduction="none", log_target=True).sum(dim={dim})',
    passes=8,
    weight=1,
)


def _by_class(name: str, phrase: str, *lines: str, passes: float, **traits: Any) -> None:
    @loss(name, phrase, avoids="squashed", **traits)
    def write(draft: Draft, x: Value) -> Value:
        y = draft.indices("targets", without_width(x), x.width)
        classes_second = f"{x}.transpose(1, 2)" if x.layout == "tokens" else x.name
        *before, last = (line.format(x=x, y=y, logits=classes_second) for line in lines)
        for line in before:
            draft.line(line)
        return draft.step(x.branch("loss"), last, without_width(x), passes=2 * passes)


_by_class("CrossEntropy", "cross-entropy", 'F.cross_entropy({logits}, {y}, reduction="none")', passes=2, weight=2)
_by_class(
    "SmoothedCrossEntropy",
    "cross-entropy with label smoothing",
    "log_probs = F.log_softmax({x}, dim=-1)",
    "picked = log_probs.gather(-1, {y}.unsqueeze(-1)).squeeze(-1)",
    "-(0.9 * picked + 0.1 * log_probs.mean(dim=-1))",
    passes=2,
    on=FLAT,
)
_by_class(
    "ZLossCrossEntropy",
    "cross-entropy with a z-loss",
    "log_z = torch.logsumexp({x}, dim=-1)",
    "log_z - {x}.gather(-1, {y}.unsqueeze(-1)).squeeze(-1) + 1e-2 * log_z.square()",
    passes=3.3,
    on=FLAT,
)
_by_class(
    "MultiMarginLoss",
    "a multi-class margin loss",
    'F.multi_margin_loss({x}, {y}, reduction="none")',
    passes=0.8,
    on="rows",
    float32_only=True,
)


@loss("TripletLoss", "a triplet loss with a soft margin", on=FLAT, float32_only=True)
def triplet(draft: Draft, x: Value) -> Value:
    positive, negative = draft.input("positive", x.shape), draft.input("negative", x.shape)
    draft.line(f"gap = F.pairwise_distance({x}, {positive}) - F.pairwise_distance({x}, {negative})", x.shape, 5.5)
    return draft.step(x.branch("loss"), "F.softplus(gap)", x.shape[:-1], passes=0)


@loss("GaussianNLL", "a Gaussian negative log-likelihood")
def gaussian_likelihood(draft: Draft, x: Value) -> Value:
    target, log_var = (
        draft.input("target", x.shape),
        draft.parameter("log_sigma", x.per_channel, "0.3 * torch.randn({shape})"),
    )
    draft.line(f"nll = 0.5 * (({target} - {x}) * torch.exp(-{log_var})).square() + {log_var}", x.shape, 6)
    return draft.averaged(draft.step(x.branch("loss"), f"nll.mean(dim={x.axis})", without_width(x)), x.width)


@loss("ClippedPolicyLoss", "a clipped policy-gradient loss", on=FLAT, avoids="squashed", float32_only=True)
def clipped_policy(draft: Draft, x: Value) -> Value:
    rows = x.shape[:-1]
    actions, advantages = draft.indices("actions", rows, x.width), draft.input("advantages", rows)
    old = draft.input("old_log_probs", rows, f"0.3 * torch.randn({{shape}}) - math.log({x.width})")
    draft.line(f"log_probs = F.log_softmax({x}, dim=-1).gather(-1, {actions}.unsqueeze(-1)).squeeze(-1)", x.shape, 1.6)
    draft.line(f"ratio = torch.exp(log_probs - {old})")
    expression = f"-torch.minimum(ratio * {advantages}, ratio.clamp(0.8, 1.2) * {advantages})"
    return draft.step(x.branch("loss"), expression, rows, passes=0)
