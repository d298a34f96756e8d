"""Reductions, softmaxes, scans and sorting."""

from typing import Any

from ..draft import Draft, Value
from .registry import FLAT, GRID, Group

reduction = Group("reduction", "ending", reshapes=True)


def without_width(x: Value) -> tuple[str, ...]:
    return (x.shape[0], *x.space) if x.space else x.shape[:-1]


def _over_width(name: str, what: str, template: str, passes: float = 1, averages: bool = True, **traits: Any) -> None:
    @reduction(name, f"{what} over the {{width}}", **traits)
    def write(draft: Draft, x: Value) -> Value:
        result = draft.step(x, template.format(x=x, dim=x.axis), without_width(x), passes=passes)
        return draft.averaged(result, x.width) if averages else result


_over_width("Sum", "a sum", "{x}.sum(dim={dim})", avoids="affine", weight=1.5)
_over_width("Mean", "a mean", "{x}.mean(dim={dim})", avoids="affine", weight=1.5)
_over_width("Max", "a maximum", "{x}.amax(dim={dim})", 1.1, False, weight=1.5)
_over_width("Min", "a minimum", "{x}.amin(dim={dim})", 1.1, False, avoids="squashed ties", weight=0.5)
_over_width("AbsMax", "the largest magnitude", "{x}.abs().amax(dim={dim})", 3, False, avoids="squashed", weight=0.5)
_over_width("Range", "the range", "{x}.amax(dim={dim}) - {x}.amin(dim={dim})", 2.2, False, avoids="ties", weight=0.4)
_over_width("Variance", "the variance", "{x}.var(dim={dim})", 1.5, weight=0.7)
_over_width("Std", "the standard deviation", "{x}.std(dim={dim})", 1.5, weight=0.7)
_over_width("L2Norm", "the L2 norm", "torch.linalg.vector_norm({x}, dim={dim})")
_over_width("MeanAbs", "the mean magnitude", "{x}.abs().mean(dim={dim})", 3, weight=0.5)
_over_width("LogSumExp", "a log-sum-exp", "torch.logsumexp({x}, dim={dim})", 6.5, weight=1.5)
_over_width(
    "Entropy",
    "the entropy of a softmax",
    "torch.special.entr(F.softmax({x}, dim={dim})).sum(dim={dim})",
    6,
    float32_only=True,
)
_ORDER: dict[str, Any] = {"averages": False, "avoids": "ties squashed", "float32_only": True}
_over_width("Argmax", "the index of the maximum", "{x}.argmax(dim={dim})", 1.2, **_ORDER)
_over_width("Argmin", "the index of the minimum", "{x}.argmin(dim={dim})", 1.2, weight=0.3, **_ORDER)
_over_width(
    "Median", "the median", "{x}.median(dim={dim}).values", 14, family="sorting", on=FLAT, avoids="ties", weight=0.5
)

softmax = Group("reduction", "ending").formula
softmax(
    "Softmax", "a softmax over the {width}", "F.softmax({x}, dim={dim})", 1.8, layer="nn.Softmax(dim={dim})", weight=4
)
softmax("LogSoftmax", "a log-softmax over the {width}", "F.log_softmax({x}, dim={dim})", 1.8, weight=2)
softmax("Softmin", "a softmin over the {width}", "F.softmin({x}, dim={dim})", 2.8, weight=0.3)
softmax(
    "TemperedSoftmax",
    "a softmax with a temperature",
    "F.softmax({x} / {temperature}, dim={dim})",
    2.8,
    constants={"temperature": (0.5, 0.7, 0.8)},
)
softmax(
    "MaskedSoftmax", "a masked softmax", 'F.softmax({x}.masked_fill(~{?allowed}, float("-inf")), dim=-1)', 4, on=FLAT
)
softmax(
    "SpatialSoftmax", "a softmax over all positions", "F.softmax({x}.flatten(2), dim=-1).view_as({x})", 1.8, on="image"
)

pooling = Group("reduction", "mixer", reshapes=True, gives="wild pooled", avoids="repeated")


@pooling("GlobalAvgPool", "global average pooling", on=GRID, family="pooling", avoids="affine repeated", weight=2)
def global_average(draft: Draft, x: Value) -> Value:
    return draft.averaged(draft.step(x, f"{x}.mean(dim={x.space_dims})", x.shape[:2], "rows"), *x.space)


@pooling("GlobalMaxPool", "global max pooling", on=GRID, family="pooling")
def global_maximum(draft: Draft, x: Value) -> Value:
    return draft.step(x, f"{x}.amax(dim={x.space_dims})", x.shape[:2], "rows")


@pooling("GeMPool", "generalised-mean pooling", on=GRID, family="pooling", weight=0.4)
def generalised_mean(draft: Draft, x: Value) -> Value:
    expression = f"{x}.clamp(min=1e-2).pow(3).mean(dim={x.space_dims}).pow(1 / 3)"
    return draft.averaged(draft.step(x, expression, x.shape[:2], "rows", 5), *x.space)


def _pooled(draft: Draft, x: Value, expression: str, passes: float) -> Value:
    return draft.step(x, expression, (x.shape[0], x.width), "rows", passes)


@pooling("MaskedMeanPool", "a mean over the unpadded positions", on="tokens", avoids="affine", weight=1.5)
def masked_mean(draft: Draft, x: Value) -> Value:
    draft.line(f"valid = {draft.padding_mask(x)}.unsqueeze(-1).to({x}.dtype)")
    return draft.averaged(_pooled(draft, x, f"({x} * valid).sum(dim=1) / valid.sum(dim=1)", 3.6), x.shape[1])


@pooling("MaxOverTime", "a maximum over the sequence", on="tokens")
def max_over_time(draft: Draft, x: Value) -> Value:
    return _pooled(draft, x, f"{x}.amax(dim=1)", 1.1)


@pooling("AttentionPool", "attention pooling over the sequence", on="tokens", family="attention", avoids="affine")
def attention_pool(draft: Draft, x: Value) -> Value:
    query = draft.parameter("pool_query", (x.width,), f"torch.randn({{shape}}) * 2 / math.sqrt({x.width})")
    draft.line(f"weights = F.softmax({x} @ {query}, dim=1)", x.shape, 0.6)
    return draft.averaged(_pooled(draft, x, f"(weights.unsqueeze(-1) * {x}).sum(dim=1)", 3.6), x.shape[1])


scan = Group("scan", "mixer", on="rows tokens signal", float32_only=True, avoids="pooled", gives="wild")


def _scan(name: str, what: str, template: str, passes: float, **traits: Any) -> None:
    @scan(name, f"{what} along each sequence", **traits)
    def write(draft: Draft, x: Value) -> Value:
        return draft.step(x, template.format(x=x, dim=1 if x.layout == "tokens" else -1), passes=passes)


_FOLDS = "affine pooled"
_scan("Cumsum", "a cumulative sum", "torch.cumsum({x}, dim={dim})", 1.8, weight=2, avoids=_FOLDS)
_scan("ReverseCumsum", "a reverse cumulative sum", "{x}.flip({dim}).cumsum(dim={dim}).flip({dim})", 4, avoids=_FOLDS)
_scan(
    "ExclusiveCumsum",
    "an exclusive cumulative sum",
    "torch.cumsum({x}, dim={dim}) - {x}",
    3.3,
    weight=0.7,
    avoids=_FOLDS,
)
_scan("LogCumsumExp", "a cumulative log-sum-exp", "torch.logcumsumexp({x}, dim={dim})", 4, weight=0.7)
_scan(
    "Cummax", "a running maximum", "torch.cummax({x}, dim={dim}).values", 4, gives="wild ties", avoids="squashed pooled"
)
_scan(
    "Cummin",
    "a running minimum",
    "torch.cummin({x}, dim={dim}).values",
    4,
    gives="wild ties",
    avoids="squashed pooled",
    weight=0.3,
)
_scan(
    "Cumprod",
    "compounded growth",
    "torch.cumprod(1.0 + 0.02 * torch.tanh({x}), dim={dim})",
    4.8,
    role="ending",
    avoids="squashed pooled",
)


@scan("RunningMean", "a running mean over the sequence", on="tokens")
def running_mean(draft: Draft, x: Value) -> Value:
    draft.line(f"counts = torch.arange(1, {x}.size(1) + 1, device={x}.device).unsqueeze(-1)")
    return draft.step(x, f"torch.cumsum({x}, dim=1) / counts", passes=3.2)


@scan("GatedScan", "a gated linear recurrence in chunks of the sequence", on="tokens", gives="")
def gated_scan(draft: Draft, x: Value) -> Value:
    draft.require(draft.count(x.shape[1]) % 8 == 0 and draft.values(x.shape[1])[1] % 5 == 0)
    forget = draft.input("forget_logits", x.shape)
    size = draft.named("chunk_size", 8, 5)
    draft.line(f"chunks = {x}.unflatten(1, (-1, self.{size}))")
    draft.line(f"decay = (0.5 + 0.5 * torch.sigmoid({forget})).view_as(chunks).cumprod(dim=2)", x.shape, 4.5)
    return draft.step(x, "(decay * torch.cumsum(chunks / decay, dim=2)).flatten(1, 2)", passes=4.5)


@scan(
    "Delta", "differences between neighbours in the sequence", on="tokens", gives="", keeps="affine", float32_only=False
)
def delta(draft: Draft, x: Value) -> Value:
    return draft.step(x, f"torch.diff({x}, dim=1, prepend=torch.zeros_like({x}[:, :1]))", passes=3)


sorting = Group("sorting", "ending", on=FLAT, avoids="ties squashed pooled")
sorting.formula("Sort", "a descending sort of each row", "torch.sort({x}, dim=-1, descending=True).values", 16)


def _top_k(draft: Draft) -> str:
    return draft.named("top_k", draft.pick(4, 5, 8, 16), 3)


@sorting("TopK", "the largest values of each row", reshapes=True, weight=1.5)
def top_k(draft: Draft, x: Value) -> Value:
    k = _top_k(draft)
    return draft.step(x, f"torch.topk({x}, self.{k}, dim=-1).values", x.with_width(k), passes=12)


@sorting("TopKSoftmax", "a softmax over the largest values of each row", reshapes=True)
def top_k_softmax(draft: Draft, x: Value) -> Value:
    k = _top_k(draft)
    return draft.step(x, f"F.softmax(torch.topk({x}, self.{k}, dim=-1).values, dim=-1)", x.with_width(k), passes=12)


@sorting("TopKMean", "the mean of the largest values of each row", reshapes=True, weight=0.5)
def top_k_mean(draft: Draft, x: Value) -> Value:
    return draft.step(x, f"torch.topk({x}, self.{_top_k(draft)}, dim=-1).values.mean(dim=-1)", x.shape[:-1], passes=12)


@sorting("Winsorize", "the clipping of each row at an order statistic", role="mixer", gives="ties")
def winsorize(draft: Draft, x: Value) -> Value:
    draft.line(f"cutoff = torch.kthvalue({x}, {x}.size(-1) * 9 // 10, dim=-1, keepdim=True).values", x.shape, 7)
    return draft.step(x, f"torch.minimum({x}, cutoff)", passes=1.3)


@sorting("Sparsemax", "sparsemax", float32_only=True, weight=0.5)
def sparsemax(draft: Draft, x: Value) -> Value:
    draft.is_sparse = True
    draft.line(f"ranked = torch.sort({x}, dim=-1, descending=True).values", x.shape, 16)
    draft.line(f"ranks = torch.arange(1, {x}.size(-1) + 1, device={x}.device)")
    draft.line("tau = ((ranked.cumsum(dim=-1) - 1.0) / ranks).amax(dim=-1, keepdim=True)", x.shape, 4.5)
    return draft.step(x, f"torch.clamp({x} - tau, min=0.0)", passes=2.3)
