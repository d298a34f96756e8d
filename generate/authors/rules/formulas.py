"""The C++ that both back ends share: pointwise functions, and reducers. A candidate gets only those that it uses."""

import re

INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

# Name, then parameters and body. Each uses only those above it, and passes NaN on as PyTorch does.
FUNCTIONS = {
    "round_f16": ("x", "return from_f16(to_f16(x));"),
    "round_bf16": ("x", "return from_bf16(to_bf16(x));"),
    "neg": ("x", "return -x;"),
    "square": ("x", "return x * x;"),
    "cube": ("x", "return x * x * x;"),
    "sign": ("x", "return (x > 0.0f) - (x < 0.0f);"),
    "reciprocal": ("x", "return 1.0f / x;"),
    "inverse_root": ("x", "return 1.0f / sqrtf(x);"),
    "where": ("condition a b", "return condition != 0.0f ? a : b;"),
    "maximum": ("a b", "return (a > b) | (a != a) ? a : b;"),
    "minimum": ("a b", "return (a < b) | (a != a) ? a : b;"),
    "clamp": ("x low high", "return minimum(maximum(x, low), high);"),
    "relu": ("x", "return x < 0.0f ? 0.0f : x;"),
    "leaky_relu": ("x slope", "return x > 0.0f ? x : x * slope;"),
    "elu": (
        "x alpha rate",
        "const float below = alpha * expm1f(minimum(x, 0.0f) * rate);\nreturn x > 0.0f ? x : below;",
    ),
    "sigmoid": ("x", "return reciprocal(1.0f + expf(-x));"),
    "log_sigmoid": ("x", "return minimum(x, 0.0f) - log1pf(expf(-fabsf(x)));"),
    "silu": ("x", "return x * sigmoid(x);"),
    "hardsigmoid": ("x", "return clamp(x + 3.0f, 0.0f, 6.0f) * (1.0f / 6.0f);"),
    "hardswish": ("x", "return x * hardsigmoid(x);"),
    "xlogy": ("x y", "const float product = x * logf(y);\nreturn (x == 0.0f) & (y == y) ? 0.0f : product;"),
    "gelu": ("x", "return 0.5f * x * (1.0f + erff(x * 0.70710678f));"),
    "gelu_tanh": ("x", "return x * sigmoid(1.59576912f * (x + 0.044715f * cube(x)));"),
    "softplus": (
        "x beta threshold",
        "const float soft = log1pf(expf(minimum(x * beta, threshold))) / beta;\n"
        "return x * beta > threshold ? x : soft;",
    ),
    "mish": (
        "x",
        "// tanh(log(1 + e)) is n / (n + 2), with n = e * (e + 2).\n"
        "const float e = expf(minimum(x, 20.0f)), n = e * (e + 2.0f);\nreturn x * (n * reciprocal(n + 2.0f));",
    ),
}

# `@` stands for a method's qualifier. A state has no constructor,
# so that it can live in shared memory and travel through shuffles.
STATES = {
    "Sum": """struct Sum {
    double total;
    @static Sum empty() { return {0.0}; }
    @void add(float x) { total += x; }
    @void merge(Sum other) { total += other.total; }
};""",
    "ShortSum": """struct ShortSum {
    float total;
    @static ShortSum empty() { return {0.0f}; }
    @void add(float x) { total += x; }
    @void merge(ShortSum other) { total += other.total; }
};""",
    "Max": """struct Max {
    float best;
    @static Max empty() { return {-INFINITY}; }
    @void add(float x) { best = maximum(best, x); }
    @void merge(Max other) { add(other.best); }
};""",
    "Min": """struct Min {
    float best;
    @static Min empty() { return {INFINITY}; }
    @void add(float x) { best = minimum(best, x); }
    @void merge(Min other) { add(other.best); }
};""",
    "ArgMax": """// The first of equal values wins, and NaN is the largest.
struct ArgMax {
    float best;
    int place;
    @static ArgMax empty() { return {-INFINITY, 2147483647}; }
    @void add(float x, int at) {
        const bool tie = (x == best) | ((x != x) & (best != best));
        const bool wins = tie ? at < place : (x > best) | (x != x);
        best = wins ? x : best;
        place = wins ? at : place;
    }
    @void merge(ArgMax other) { add(other.best, other.place); }
};""",
    "Moments": """// In double, E[x^2] - E[x]^2 keeps more digits than a float input has, even far from zero.
struct Moments {
    double total, squares;
    @static Moments empty() { return {0.0, 0.0}; }
    @void add(double x) { total += x; squares += x * x; }
    @void merge(Moments other) { total += other.total; squares += other.squares; }
    @float variance(double share) const { return relu((squares - total * total * share) * share); }
};""",
    "Softmax": """// The largest value so far, and the sum of exp(x - peak), rescaled whenever the peak rises.
struct Softmax {
    float peak, total;
    @static Softmax empty() { return {-FLT_MAX, 0.0f}; }
    @void add(float x) { merge({x, 1.0f}); }
    @void merge(Softmax other) {
        const float scale = expf(-fabsf(other.peak - peak));
        const bool rises = other.peak > peak;
        total = (rises ? total : other.total) * scale + (rises ? other.total : total);
        peak = rises ? other.peak : peak;
    }
};""",
}

# Kind, then its state and each of its results.
REDUCERS = {
    "sum": ("Sum", ["{state}.total"]),
    "mean": ("Sum", ["{state}.total * (1.0 / {length})"]),
    "short_sum": ("ShortSum", ["{state}.total"]),
    "short_mean": ("ShortSum", ["{state}.total * (1.0f / {length})"]),
    "max": ("Max", ["{state}.best"]),
    "min": ("Min", ["{state}.best"]),
    "peak": ("Max", ["maximum({state}.best, -FLT_MAX)"]),
    "argmax": ("ArgMax", ["{state}.place"]),
    "moments": ("Moments", ["{state}.total * (1.0 / {length})", "{state}.variance(1.0 / {length})"]),
    "softmax": ("Softmax", ["{state}.peak", "{state}.total"]),
}
MAX_STATE_BYTES = 16


def shared_definitions(qualifier: str, member: str = "") -> dict[str, str]:
    """They come after the back end's own types `f16` and `bf16`, with `from_f16`, `to_f16` and so on."""
    definitions = {}
    for name, (parameters, body) in FUNCTIONS.items():
        head = f"{qualifier} float {name}({', '.join(f'float {each}' for each in parameters.split())})"
        lines = "".join(f"    {line}\n" for line in body.splitlines())
        definitions[name] = f"{head} {{\n{lines}}}" if "\n" in body else f"{head} {{ {body} }}"
    return definitions | {name: text.replace("@", member) for name, text in STATES.items()}


def with_definitions(code: str, definitions: dict[str, str]) -> str:
    """The code, after those definitions that it needs."""
    for name, text in reversed(definitions.items()):
        if re.search(rf"\b{name}\b", re.sub("//.*", "", code)):
            one_liners = "\n" not in text and code.partition("\n")[0].endswith("}")
            code = text + ("\n" if one_liners else "\n\n") + code
    return code
