"""Put operators together, by level: one operator, a short chain, a graph with branches, or a block of a network."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from .draft import Draft, Layout, Unfit, Value, listed
from .operators import OPERATORS, Operator, Role
from .operators.convolutions import convolve
from .operators.products import project
from .sizes import BATCH

LAYOUTS: dict[Layout, float] = {"rows": 24, "tokens": 34, "signal": 9, "image": 26, "volume": 7}
# After an operator of each role, how likely each role is to come next. Real networks go product, norm, activation.
FOLLOWERS: dict[Role | None, dict[Role, float]] = {
    None: {"product": 9, "norm": 3, "activation": 1.5, "arithmetic": 3, "mixer": 2.5},
    "source": {"norm": 4, "arithmetic": 2, "activation": 2, "mixer": 1, "product": 2},
    "product": {"norm": 4, "activation": 5, "arithmetic": 2, "mixer": 1.5},
    "motif": {"norm": 4, "activation": 2, "arithmetic": 2, "mixer": 1.5},
    "norm": {"activation": 5, "product": 3, "arithmetic": 2, "mixer": 1.5},
    "activation": {"product": 3, "norm": 2, "arithmetic": 3, "mixer": 3},
    "arithmetic": {"norm": 3, "activation": 4, "product": 2, "mixer": 2},
    "mixer": {"norm": 3, "activation": 3, "product": 3, "arithmetic": 2},
}
_REPEATABLE = {"Linear", "Conv{n}d", "SquareLinear", "SameConv", "LayerNorm", "RMSNorm", "BatchNorm{n}d", "GroupNorm"}
Fits = Callable[[Operator], bool]


@cache
def _candidates(role: Role, layout: Layout, chosen: frozenset[str]) -> tuple[list[Operator], list[float]]:
    found = [one for one in OPERATORS.values() if one.role == role and layout in one.on and one.name in chosen]
    return found, [one.weight for one in found]


def weighted(rng: random.Random, weights: dict[Role, float]) -> Role:
    return rng.choices(list(weights), list(weights.values()))[0]


class Composer:
    def __init__(self, draft: Draft, chosen: frozenset[str] = frozenset(OPERATORS)) -> None:
        self.draft = draft
        self.chosen = chosen
        self.last: Role | None = None

    def blank(self, layout: Layout | None = None) -> Value:
        """A value with named sizes, which is yet to be made an input or computed."""
        draft = self.draft
        layout = layout or draft.rng.choices(list(LAYOUTS), list(LAYOUTS.values()))[0]
        axes = {
            "rows": {"num_features": "features"},
            "tokens": {"seq_len": "sequence", "hidden_size": "hidden"},
            "signal": {"channels": "channels", "length": "length"},
            "image": {"channels": "channels", "height": "side", "width": "side"},
            "volume": {
                "channels": "few_channels",
                "depth": "short_side",
                "height": "short_side",
                "width": "short_side",
            },
        }[layout]
        shape = tuple(draft.size(name, axis) for name, axis in axes.items())
        if "height" in axes and draft.chance(0.7):
            draft.full["width"] = draft.full["height"]
        return Value("x", (BATCH, *shape), layout, "x", frozenset({"raw"}))

    def given(self, layout: Layout | None = None) -> Value:
        x = self.blank(layout)
        self.draft.input("x", x.shape)
        return x

    def start(self, source_chance: float) -> Value:
        if self.draft.chance(source_chance):
            return self.one(self.blank(self.draft.pick("rows", "tokens", "tokens")), {"source": 1})
        return self.given()

    def one(self, x: Value, roles: dict[Role, float] | None = None, fits: Fits = lambda _: True) -> Value:
        """Apply an operator that suits the value: by default, of a role that commonly follows the last."""
        draft = self.draft
        roles = roles or ({"norm": 1} if "wild" in x.facts else FOLLOWERS[self.last])
        for _ in range(30):
            operators, weights = _candidates(weighted(draft.rng, roles), x.layout, self.chosen)
            if not operators:
                continue
            operator = draft.rng.choices(operators, weights)[0]
            is_new = operator.name not in draft.operators or operator.name in _REPEATABLE
            if is_new and operator.suits(draft, x) and fits(operator):
                try:
                    result = operator.apply(draft, x)
                except Unfit:
                    continue
                self.last = operator.role
                return result
        raise Unfit

    def named(self, x: Value, *names: str) -> Value:
        """Apply one of these operators, whatever came before."""
        for name in self.draft.rng.sample(names, len(names)):
            if name not in self.chosen:
                continue
            if x.layout in OPERATORS[name].on and (self.draft.dtype == "float32" or not OPERATORS[name].float32_only):
                try:
                    result = OPERATORS[name].apply(self.draft, x)
                except Unfit:
                    continue
                self.last = OPERATORS[name].role
                return result
        raise Unfit

    def chain(self, x: Value, length: int, fits: Fits = lambda _: True) -> Value:
        for _ in range(length):
            x = self.one(x, fits=fits)
        return x

    def ending(self, x: Value) -> Value:
        return x if "wild" in x.facts else self.one(x, {"ending": 1})

    def residual(self, x: Value, branch: Callable[[Value], Value], comment: str = "") -> Value:
        draft = self.draft
        if comment:
            draft.comment(comment)
        with draft.aside() as told:
            out = branch(x.branch("out"))
        draft.require(out.shape == x.shape and "wild" not in out.facts)
        term = out.name
        if draft.chance(0.15):
            term = f"{draft.parameter('layer_scale', x.per_channel, 'torch.rand({shape}) + 0.5')} * {out}"
        draft.tell("_".join(["Residual", *words(told)]), f"a residual branch of {phrases(told)}")
        self.last = "arithmetic"
        return replace(
            draft.step(x, f"{x} + {term}", passes=1.5 + 1.3 * (term != out.name)), facts=x.facts & {"pooled"}
        )

    def free_residual(self, x: Value) -> Value:
        def branch(out: Value) -> Value:
            if self.draft.chance(0.6):
                if self.last != "norm" and self.draft.chance(0.6):
                    out = self.one(out, {"norm": 1})
                return self.one(out, {"motif": 1}, lambda one: one.gives == "affine")
            self.last = None
            return self.chain(out, self.draft.pick(2, 2, 3), _keeps_shape)

        return self.residual(x, branch, "Residual branch")

    def gated(self, x: Value) -> Value:
        """Two products of one value, of which one gates the other."""
        draft = self.draft
        draft.require("affine" not in x.facts)
        draft.comment("Gated unit")
        width = draft.new_width(x)
        with draft.aside() as told:
            gate = self.one(_layer(draft, x.branch("gate"), width, "gate"), {"activation": 1}, _keeps_shape)
        value = _layer(draft, x.branch("value"), width, "value")
        kind = "convolution" if x.space else "projection"
        draft.tell(
            f"Gated{words(told)[0]}", f"two {kind}s, of which one goes through {phrases(told)} and gates the other"
        )
        self.last = "arithmetic"
        return replace(draft.step(value.branch(x.home), f"{gate} * {value}", passes=1.5), facts=x.facts & {"pooled"})

    def forked(self, x: Value) -> Value:
        """Two different branches, which then meet."""
        draft = self.draft
        draft.comment("Two branches")
        before, ends, stories = self.last, [], []
        for home in ("left", "right"):
            self.last = before
            with draft.aside() as told:
                ends.append(self.chain(x.branch(home), draft.pick(1, 2, 2), _keeps_shape))
            stories.append(told)
        left, right = ends
        draft.require(left.shape == right.shape == x.shape and not all("affine" in end.facts for end in ends))
        joins = [("Sum", "the sum", "left + right"), ("Product", "the product", "left * right")]
        joins += [("Max", "the maximum", "torch.maximum(left, right)")]
        if x.width.isidentifier():
            joins += [("Concat", "the concatenation", f"torch.cat([left, right], dim={x.axis})")] * 2
        word, phrase, expression = draft.pick(*joins)
        draft.tell(
            "_".join([*words(stories[0]), *words(stories[1]), word]),
            f"{phrase} of two branches, one with {phrases(stories[0])}, the other with {phrases(stories[1])}",
        )
        self.last = "arithmetic"
        shape = x.with_width(f"2 * {x.width}") if word == "Concat" else x.shape
        facts = (left.facts | right.facts) & {"ties", "pooled", "repeated", *["affine"] * (word in ("Sum", "Concat"))}
        return replace(draft.step(x, expression, shape, passes=1.5), facts=facts)

    def second_output(self, x: Value) -> Value:
        """Return the value, and something that is computed from it."""
        draft = self.draft
        if "wild" in x.facts:
            return x
        with draft.aside() as told:
            result = self.one(x.branch("result"), {"ending": 1})
        draft.other_outputs = {result.name: result.shape, **draft.other_outputs}
        draft.tell(words(told)[0], f"as a second output, {phrases(told)}")
        return replace(x, dilution=result.dilution)


def _keeps_shape(operator: Operator) -> bool:
    return not operator.reshapes and "wild" not in operator.gives


def _layer(draft: Draft, x: Value, width: str, role: str) -> Value:
    result = convolve(draft, x, width, 3, f"{role}_conv") if x.space else project(draft, x, width, f"{role}_proj")
    draft.operators.append("Conv{n}d" if x.space else "Linear")
    return replace(result, facts=frozenset({"affine"}))


def words(told: Sequence[tuple[str, str]]) -> list[str]:
    return [word for word, _ in told]


def phrases(told: Sequence[tuple[str, str]]) -> str:
    return listed([phrase for _, phrase in told])


def single(composer: Composer) -> Value:
    """Every operator is as likely as any other, since each can be written only once."""
    operators = [one for one in OPERATORS.values() if one.role != "motif" and one.name in composer.chosen]
    composer.draft.require(bool(operators))
    operator = composer.draft.rng.choice(operators)
    layout = composer.draft.rng.choice([layout for layout in LAYOUTS if layout in operator.on])
    x = composer.blank(layout) if operator.role == "source" else composer.given(layout)
    return composer.named(x, operator.name)


def short_chain(composer: Composer) -> Value:
    draft = composer.draft
    x = composer.start(source_chance=0.13)
    ends = draft.chance(0.35)
    x = composer.chain(x, max(1, draft.pick(2, 3, 3, 4, 4, 5) - ends - len(draft.operators)))
    x = composer.ending(x) if ends else x
    draft.require(len(draft.operators) > 1)
    return x


def branching(composer: Composer) -> Value:
    draft = composer.draft
    x = composer.chain(composer.start(source_chance=0.1), draft.pick(0, 0, 1, 2))
    parts = [composer.free_residual, composer.free_residual, composer.gated, composer.forked]
    parts += [lambda x: composer.one(x, {"motif": 1})]
    for part in draft.rng.sample(parts, draft.pick(1, 1, 2)):
        if "wild" in x.facts:
            x = composer.one(x)
        if "affine" in x.facts:
            x = composer.one(x, {"activation": 2, "norm": 1})
        x = part(x)
        draft.lines.append("")
    x = composer.chain(x, draft.pick(0, 1, 1, 2))
    return draft.pick(composer.ending, composer.second_output, lambda x: x, lambda x: x)(x)
