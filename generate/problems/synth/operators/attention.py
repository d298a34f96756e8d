"""Forms of attention. Each comes bare, on given queries, keys and values, and as a layer with its projections."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ..draft import Draft, Shape, Value, listed
from .products import project
from .registry import Group

_SCORES = "q @ k.transpose(-2, -1) / math.sqrt(q.size(-1))"


@dataclass(frozen=True)
class Heads:
    """`q`, `k` and `v` in `forward`, each (batch, heads, sequence, features of a head)."""

    x: Value
    count: str
    size: str

    @property
    def scores(self) -> Shape:
        return (self.x.shape[0], self.count, self.x.shape[1], self.x.shape[1])


Form = Callable[[Draft, Heads], str]
FORMS: dict[str, tuple[str, Form, float]] = {}


def form(name: str, phrase: str, weight: float = 1) -> Callable[[Form], Form]:
    def register(write: Form) -> Form:
        FORMS[name] = phrase, write, weight
        return write

    return register


def _fused(draft: Draft, heads: Heads, options: str = "", share: float = 1) -> str:
    draft.cost.flops["attention"] += int(4 * share * draft.count(*heads.scores, heads.size))
    return f"F.scaled_dot_product_attention(q, k, v{options})"


def _written_out(draft: Draft, heads: Heads, *changes: str, weights: str = "F.softmax(scores, dim=-1)") -> str:
    draft.cost.flops["matmul"] += 4 * draft.count(*heads.scores, heads.size)
    draft.line(f"scores = {_SCORES}", heads.scores, 3.5)
    for change in changes:
        draft.line(f"scores = {change}", heads.scores, 2)
    return f"{weights} @ v"


def _offsets(draft: Draft) -> None:
    draft.line("position = torch.arange(q.size(2), device=q.device)")
    draft.line("distance = position[:, None] - position[None, :]")


def _hide(condition: str) -> str:
    return f'scores.masked_fill({condition}, float("-inf"))'


@form("Attention", "attention", 3)
def full(draft: Draft, heads: Heads) -> str:
    return _fused(draft, heads) if draft.chance(0.6) else _written_out(draft, heads)


@form("CausalAttention", "causal attention", 3)
def causal(draft: Draft, heads: Heads) -> str:
    if draft.chance(0.6):
        return _fused(draft, heads, ", is_causal=True", 0.6)
    _offsets(draft)
    return _written_out(draft, heads, _hide("distance < 0"))


@form("PaddedAttention", "attention that ignores padding", 1.5)
def padded(draft: Draft, heads: Heads) -> str:
    return _written_out(draft, heads, _hide(f"~{draft.padding_mask(heads.x)}[:, None, None, :]"))


@form("SlidingWindowAttention", "sliding-window attention")
def sliding(draft: Draft, heads: Heads) -> str:
    window = draft.named("window_size", 2 ** (draft.count(heads.x.shape[1]).bit_length() - draft.pick(3, 4)), 3)
    _offsets(draft)
    return _written_out(draft, heads, _hide(f"(distance < 0) | (distance >= self.{window})"))


@form("ALiBiAttention", "attention with linear distance penalties")
def alibi(draft: Draft, heads: Heads) -> str:
    slopes = draft.parameter("slopes", (heads.count, "1", "1"), "0.02 + 0.2 * torch.rand({shape})")
    _offsets(draft)
    return _written_out(draft, heads, f"scores - {slopes}.abs() * distance.abs()")


@form("RelativeBiasAttention", "attention with a learnt bias for each relative position")
def relative(draft: Draft, heads: Heads) -> str:
    reach = draft.named("max_distance", max(4, 2 ** (draft.count(heads.x.shape[1]).bit_length() - 3)), 3)
    table = draft.parameter("relative_bias", (heads.count, f"2 * {reach} + 1"))
    _offsets(draft)
    draft.line(f"bucket = distance.clamp(-self.{reach}, self.{reach}) + self.{reach}")
    return _written_out(draft, heads, f"scores + {table}[:, bucket]")


@form("SoftCapAttention", "causal attention with soft-capped scores")
def capped(draft: Draft, heads: Heads) -> str:
    cap = draft.constant("score_cap", 3.0, 5.0)
    _offsets(draft)
    return _written_out(draft, heads, f"{cap} * torch.tanh(scores / {cap})", _hide("distance < 0"))


@form("SigmoidAttention", "sigmoid attention", 0.5)
def sigmoid(draft: Draft, heads: Heads) -> str:
    return _written_out(draft, heads, weights="torch.sigmoid(scores - math.log(q.size(2)))")


@form("SinkAttention", "attention with a learnt sink for each head", 0.5)
def sink(draft: Draft, heads: Heads) -> str:
    draw = f"torch.randn({{shape}}) + {round(draft.count(heads.x.shape[1]).bit_length() * 0.5, 1)}"
    sinks = draft.parameter("sinks", (heads.count, "1", "1"), draw)
    total = f"torch.logaddexp(torch.logsumexp(scores, dim=-1, keepdim=True), {sinks})"
    draft.cost.moved += 8 * draft.count(*heads.scores)
    return _written_out(draft, heads, f"scores - {total}", weights="torch.exp(scores)")


@form("Retention", "retention with a decay for each head", 0.5)
def retention(draft: Draft, heads: Heads) -> str:
    rates = draft.parameter("decay_rate", (heads.count, "1", "1"), "0.05 + 0.2 * torch.rand({shape})")
    _offsets(draft)
    draft.line(f"decay = torch.exp(-{rates}.abs() * distance.abs()).tril()")
    return _written_out(draft, heads, weights="(0.25 * scores * decay)")


@form("BlockAttention", "attention within blocks of the sequence", 0.7)
def blocked(draft: Draft, heads: Heads) -> str:
    length = draft.values(heads.x.shape[1])
    sizes = [size for size in (64, 32, 16, 8) if length[0] % size == 0 and length[0] > size]
    draft.require(sizes and length[1] % 2 == 0)
    name = draft.named("block_size", sizes[0], length[1] // 2)
    draft.line(f"q, k, v = (t.unflatten(2, (-1, self.{name})) for t in (q, k, v))", heads.x.shape, 3)
    draft.line(f"scores = {_SCORES}", (*heads.scores[:3], name), 3.5)
    draft.cost.flops["matmul"] += 8 * draft.count(*heads.x.shape, name)
    return "(F.softmax(scores, dim=-1) @ v).flatten(2, 3)"


@form("LinearAttention", "linear attention", 0.7)
def linear(draft: Draft, heads: Heads) -> str:
    draft.line("q, k = F.softmax(q, dim=-1), F.softmax(2.0 * k, dim=-2)", heads.x.shape, 8)
    draft.cost.flops["matmul"] += 8 * draft.count(*heads.x.shape, heads.size)
    return "q @ (k.transpose(-2, -1) @ v)"


def _split(draft: Draft, x: Value) -> Heads:
    (full, toy), length = draft.values(x.width), draft.count(x.shape[1])
    sizes = [size for size in ((32, 64, 64, 128) if draft.device == "cuda" else (8, 16)) if full % (2 * size) == 0]
    draft.require(sizes and toy % 16 == 0 and 8 <= length <= 2500 and draft.can_name(x.shape))
    count = draft.named("num_heads", full // draft.pick(*sizes), 4)
    return Heads(x, count, f"{x.width} // {count}")


def _prepare(draft: Draft, heads: Heads) -> list[tuple[str, str]]:
    """What may happen to queries and keys first."""
    extras = []
    if draft.chance(0.2):
        for name in "qk":
            norm = draft.layer(f"{name}_norm", f"nn.RMSNorm({heads.size}, eps=1e-6)")
            draft.line(f"{name} = {norm}({name})", heads.x.shape, 3)
        extras.append(("QKNorm", "normalised queries and keys"))
    if draft.chance(0.3) and all(one.name != "rope_angles" for one in draft.inputs):
        angles = draft.input(
            "rope_angles", (heads.x.shape[1], f"{heads.size} // 2"), "2 * math.pi * torch.rand({shape}<dtype>)"
        )
        draft.line(f"q, k = rotate(q, {angles}), rotate(k, {angles})", heads.x.shape, 12)
        extras.append(("RoPE", "rotary embeddings"))
    return extras


def _tell(draft: Draft, name: str, phrase: str, extras: list[tuple[str, str]]) -> None:
    details = f" (with {listed([phrase for _, phrase in extras])})" if extras else ""
    draft.tell("".join(word for word, _ in extras) + name, phrase + details)


def _bare(draft: Draft, x: Value, name: str) -> Value:
    heads = _split(draft, x)
    for letter in "qkv":
        draft.input(letter, (x.shape[0], heads.count, x.shape[1], heads.size))
    extras = _prepare(draft, heads)
    draft.line(f"heads = {FORMS[name][1](draft, heads)}", x.shape, 2)
    _tell(draft, name, FORMS[name][0], extras)
    return draft.step(x, "heads.transpose(1, 2).flatten(2)")


def self_attention(draft: Draft, x: Value, name: str) -> Value:
    heads = _split(draft, x)
    shared = draft.count(heads.count) % 4 == 0 and draft.chance(0.3)
    if shared:
        groups = draft.named("num_kv_heads", draft.count(heads.count) // draft.pick(2, 4), 2)
        narrow = f"{heads.size} * {groups}"
        query = draft.linear("q_proj", x, x.width, bias=False)
        pair = draft.linear("kv_proj", x, f"2 * {narrow}", bias=False)
        draft.line(f"q = {query}({x}).unflatten(-1, (self.{heads.count}, -1)).transpose(1, 2)", x.shape)
        draft.line(f"kv = {pair}({x}).unflatten(-1, (2, self.{groups}, -1)).permute(2, 0, 3, 1, 4)", x.shape)
        draft.line(f"k, v = kv.repeat_interleave(self.{heads.count} // self.{groups}, dim=2)", x.shape, 2)
    else:
        layer = draft.linear("qkv_proj", x, f"3 * {x.width}", bias=False)
        draft.line(
            f"q, k, v = {layer}({x}).unflatten(-1, (3, self.{heads.count}, -1)).permute(2, 0, 3, 1, 4)", x.shape, 2
        )
    extras = [("GQA", "grouped keys and values")] * shared + _prepare(draft, heads)
    draft.line(f"heads = {FORMS[name][1](draft, heads)}", x.shape, 2)
    _tell(draft, name, FORMS[name][0].replace("attention", "self-attention"), extras)
    merged = replace(x, name="heads.transpose(1, 2).flatten(2)")
    return project(draft, merged, x.width, "out_proj")


def _register(name: str, weight: float) -> None:
    bare = Group("attention", "source", on="tokens", weight=0.4 * weight, gives="wild")
    bare(name, "")(lambda draft, x: _bare(draft, x, name))
    layer = Group("attention", "motif", on="tokens", weight=0.5 * weight, avoids="affine", gives="affine")
    layer(f"Self{name}", "")(lambda draft, x: self_attention(draft, x, name))


for _name in FORMS:
    _register(_name, weight=FORMS[_name][2])


@Group("attention", "motif", on="tokens", avoids="affine", gives="affine")(
    "CrossAttention", "attention to a second sequence"
)
def cross_attention(draft: Draft, x: Value) -> Value:
    heads = _split(draft, x)
    length = draft.size("memory_len", "sequence")
    shape = (x.shape[0], length, x.width)
    memory = draft.input("encoder_states", shape)
    query = draft.linear("cross_q", x, x.width, bias=False)
    pair = draft.linear("cross_kv", replace(x, shape=shape), f"2 * {x.width}", bias=False)
    draft.line(f"q = {query}({x}).unflatten(-1, (self.{heads.count}, -1)).transpose(1, 2)", x.shape)
    draft.line(f"k, v = {pair}({memory}).unflatten(-1, (2, self.{heads.count}, -1)).permute(2, 0, 3, 1, 4)", shape)
    draft.cost.flops["attention"] += 4 * draft.count(*x.shape, length)
    draft.line("heads = F.scaled_dot_product_attention(q, k, v)", x.shape, 2)
    return project(draft, replace(x, name="heads.transpose(1, 2).flatten(2)"), x.width, "cross_out")


@Group("attention", "source", on="rows", gives="wild")(
    "DecodeAttention", "attention of one new token to a cache of keys and values"
)
def decode(draft: Draft, x: Value) -> Value:
    size = 64 if draft.device == "cuda" else 16
    draft.require(draft.count(x.width) % size == 0)
    count, length = draft.named("num_heads", draft.count(x.width) // size, 4), draft.size("cache_len", "sequence")
    cache = (x.shape[0], count, length, f"{x.width} // {count}")
    draft.input("q", (x.shape[0], count, "1", cache[-1]))
    keys, values = draft.input("k_cache", cache), draft.input("v_cache", cache)
    mask = draft.padding_mask(replace(x, shape=(x.shape[0], length)))
    draft.line(f"scores = q @ {keys}.transpose(-2, -1) / math.sqrt(q.size(-1))", cache, 1.5)
    draft.line(f"scores = {_hide(f'~{mask}[:, None, None, :]')}")
    return draft.step(x, f"(F.softmax(scores, dim=-1) @ {values}).flatten(1)")


@Group("pointwise", "mixer", on="tokens", keeps="affine")("RoPE", "rotary position embeddings")
def rotary(draft: Draft, x: Value) -> Value:
    draft.require(all(one.name != "rope_angles" for one in draft.inputs))
    heads = _split(draft, x)
    angles = draft.input(
        "rope_angles", (x.shape[1], "1", f"{heads.size} // 2"), "2 * math.pi * torch.rand({shape}<dtype>)"
    )
    return draft.step(x, f"rotate({x}.unflatten(-1, (self.{heads.count}, -1)), {angles}).flatten(2)", passes=6)
