"""Embeddings, gathers and scatters."""

from ..draft import Draft, Value
from .registry import FLAT, Group

embedding = Group("embedding", "source", on="tokens", gives="affine")
indexing = Group("indexing", "mixer", avoids="affine", keeps="squashed", gives="ties")


def _table(draft: Draft, x: Value, name: str, rows: str) -> str:
    return draft.layer(name, f"nn.Embedding({rows}, {x.width})")


# These two begin no random chain, whose steps could then be done once for each row of the table.
@embedding("Embedding", "an embedding lookup", weight=0)
def lookup(draft: Draft, x: Value) -> Value:
    vocabulary = draft.size("vocab_size", "table")
    tokens = draft.indices("token_ids", x.shape[:-1], vocabulary)
    return draft.step(x, f"{_table(draft, x, 'embedding', vocabulary)}({tokens})")


@embedding("SegmentEmbedding", "the sum of token and segment embeddings", weight=0)
def with_segments(draft: Draft, x: Value) -> Value:
    x = lookup(draft, x)
    count = draft.named("num_segments", draft.pick(2, 4))
    segments = draft.indices("segment_ids", x.shape[:-1], count)
    return draft.step(x, f"{x} + {_table(draft, x, 'segment_embedding', count)}({segments})", passes=2.2)


@embedding("TokenPositionEmbedding", "the sum of token and position embeddings", weight=3)
def with_positions(draft: Draft, x: Value) -> Value:
    return learnt_positions(draft, lookup(draft, x))


def _bag(name: str, phrase: str, mode: str, weighted: bool = False) -> None:
    @embedding(name, phrase, on="rows", weight=0.7, float32_only=weighted)
    def write(draft: Draft, x: Value) -> Value:
        rows, size = draft.size("num_embeddings", "table"), draft.named("bag_size", draft.pick(4, 6, 8, 12), 4)
        arguments = draft.indices("ids", (x.shape[0], size), rows)
        if weighted:
            weights = draft.input("id_weights", (x.shape[0], size), "0.5 * torch.rand({shape}<dtype>)")
            arguments += f", per_sample_weights={weights}"
        bag = draft.layer("bag", f'nn.EmbeddingBag({rows}, {x.width}, mode="{mode}")')
        return draft.step(x, f"{bag}({arguments})", passes=draft.count(size) / 2 + 1)


_bag("EmbeddingBagMean", "the mean of a bag of embeddings", "mean")
_bag("EmbeddingBagMax", "the maximum of a bag of embeddings", "max")
_bag("WeightedEmbeddingBag", "a weighted sum of a bag of embeddings", "sum", weighted=True)


@embedding("TimestepEmbedding", "a sinusoidal embedding of timesteps", on="rows", gives="squashed", float32_only=True)
def timesteps(draft: Draft, x: Value) -> Value:
    draft.require(draft.divides(2, x.width))
    times = draft.input("timesteps", x.shape[:1], "20 * torch.rand({shape})")
    draft.line(f"half = self.{x.width} // 2")
    draft.line(f"freqs = torch.exp(-math.log(100.0) * torch.arange(half, device={times}.device) / half)")
    draft.line(f"angles = {times}.unsqueeze(-1) * freqs", x.shape, 0.3)
    return draft.step(x, "torch.cat([angles.cos(), angles.sin()], dim=-1)", passes=2.2)


@Group("embedding", "arithmetic", on="tokens", keeps="affine")("PositionEmbedding", "a learnt position embedding")
def learnt_positions(draft: Draft, x: Value) -> Value:
    return draft.step(x, f"{x} + {draft.parameter('positions', x.shape[1:], '0.5 * torch.randn({shape})')}", passes=1.4)


@Group("embedding", "arithmetic", on="rows signal image", keeps="affine")("ClassEmbedding", "an added class embedding")
def class_embedding(draft: Draft, x: Value) -> Value:
    count = draft.size("num_classes", "small")
    classes = draft.indices("class_ids", x.shape[:1], count)
    spread = f"[:, :{', None' * x.rank}]" if x.space else ""
    return draft.step(x, f"{x} + {_table(draft, x, 'class_embedding', count)}({classes}){spread}", passes=1.6)


@indexing("GatherTokens", "a gather of tokens by index", on="tokens", needs="raw", weight=2)
def gather_tokens(draft: Draft, x: Value) -> Value:
    index = draft.indices("token_index", x.shape[:2], x.shape[1])
    return draft.step(x, f"torch.gather({x}, 1, {index}.unsqueeze(-1).expand_as({x}))", passes=1.6)


@indexing("GatherFeatures", "a gather within each row", on=FLAT, needs="raw")
def gather_features(draft: Draft, x: Value) -> Value:
    return draft.step(x, f"torch.gather({x}, -1, {draft.indices('index', x.shape, x.width)})", passes=2.8)


@indexing("Permute", "a given permutation of the {width}", keeps="squashed ties", gives="")
def permute_width(draft: Draft, x: Value) -> Value:
    order = draft.input("order", (x.width,), "torch.randperm({shape})", "a permutation")
    return draft.step(x, f"torch.index_select({x}, {x.axis}, {order})", passes=2.2)


@indexing(
    "ScatterRows",
    "a scatter of the rows to given places",
    on="rows",
    avoids="pooled",
    keeps="affine squashed ties",
    gives="",
)
def scatter_rows(draft: Draft, x: Value) -> Value:
    places = draft.input("destination", x.shape[:1], "torch.randperm({shape})", "a permutation")
    return draft.step(x, f"torch.zeros_like({x}).index_copy(0, {places}, {x})", passes=3)


@indexing("NeighborMax", "a maximum over each point's neighbours", on="tokens", avoids="")
def neighbour_maximum(draft: Draft, x: Value) -> Value:
    count = draft.named("num_neighbors", draft.pick(3, 4, 8), 3)
    neighbours = draft.indices("neighbors", (*x.shape[:2], count), x.shape[1])
    draft.line(f"sample = torch.arange({x}.size(0), device={x}.device).view(-1, 1, 1)")
    draft.line(f"gathered = {x}[sample, {neighbours}]", (*x.shape, count), 1.8)
    return draft.step(x, "gathered.amax(dim=2)")


# Atomic additions land in no fixed order, which half precision would show.
@indexing(
    "MessagePassing",
    "a sum of messages along the edges of a graph",
    on="rows",
    avoids="affine pooled",
    float32_only=True,
    gives="",
)
def message_passing(draft: Draft, x: Value) -> Value:
    edges = (f"2 * {x.shape[0]}",)
    source, target = draft.indices("edge_src", edges, x.shape[0]), draft.indices("edge_dst", edges, x.shape[0])
    return draft.step(x, f"{x}.index_add(0, {target}, {x}[{source}], alpha=0.5)", passes=8)


def _by_segment(name: str, word: str, reduce: str) -> None:
    @indexing(name, f"the {word} of each segment of the sequence", on="tokens", reshapes=True, float32_only=True)
    def write(draft: Draft, x: Value) -> Value:
        draft.require(draft.can_name(x.shape))
        count = draft.named("num_groups", max(2, draft.count(x.shape[1]) // 8), 2)
        groups = draft.indices("group_ids", x.shape[:2], count)
        draft.line(f"slots = {groups}.unsqueeze(-1).expand_as({x})")
        draft.line(f"empty = {x}.new_zeros({x}.size(0), self.{count}, {x}.size(2))")
        expression = f'empty.scatter_reduce(1, slots, {x}, reduce="{reduce}", include_self=False)'
        return draft.step(x, expression, (x.shape[0], count, x.width), passes=7)


_by_segment("SegmentMean", "mean", "mean")
_by_segment("SegmentMax", "maximum", "amax")


@indexing(
    "ScatterAdd",
    "a scatter-add of updates into each row",
    on=FLAT,
    float32_only=True,
    avoids="",
    keeps="ties",
    gives="",
)
def scatter_add(draft: Draft, x: Value) -> Value:
    draft.require(draft.can_name(x.shape))
    shape = x.with_width(draft.named("num_updates", max(2, draft.count(x.width) // 4), 8))
    index, updates = draft.indices("update_index", shape, x.width), draft.input("updates", shape)
    return draft.step(x, f"{x}.scatter_add(-1, {index}, {updates})", passes=2.5)


@indexing(
    "GridSample",
    "bilinear sampling at given points",
    on="image",
    float32_only=True,
    avoids="",
    keeps="affine",
    gives="",
)
def grid_sample(draft: Draft, x: Value) -> Value:
    grid = draft.input("grid", (x.shape[0], *x.space, "2"), "2 * torch.rand({shape}) - 1", "from -1 to 1")
    return draft.step(x, f'F.grid_sample({x}, {grid}, padding_mode="border", align_corners=False)', passes=5)
