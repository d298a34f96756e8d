"""One try at a problem. It depends on the seed and its own number alone, so tries can run in any process."""

import random

from .blocks import block
from .compose import Composer, branching, short_chain, single
from .draft import Draft, Unfit, Value
from .operators import OPERATORS
from .probe import Dropped, Probe
from .render import for_user, name_of
from .settings import DTYPE_SHARES, LEVEL_SHARES, ODD_SHARES, SynthSettings, Written
from .sizes import BATCH, WINDOW_MS, choose_batch
from .varying import ranges_for

_WRITERS = {1: single, 2: short_chain, 3: branching, 4: block}
_DRAFTS = 30
_LARGEST_GRID_BATCH = 16384
"""Some of PyTorch's kernels put the batch on an axis of the grid, which holds 65,535."""


def attempt(settings: SynthSettings, number: int) -> Written | str:
    """A problem, or why there is none."""
    rng = random.Random(f"{settings.seed}/{number}")
    level = rng.choices(settings.levels, [LEVEL_SHARES[level] for level in settings.levels])[0]
    dtype = rng.choices(settings.dtypes, [DTYPE_SHARES[dtype] for dtype in settings.dtypes])[0]
    odd = rng.random() < ODD_SHARES[settings.sizes]
    if not (composed := _compose(rng, settings, level, dtype, odd)):
        return "the chosen operators do not make up its level"
    draft, result = composed
    batch = max(draft.least_batch, choose_batch(draft.cost, settings.device, dtype, odd, rng))
    predicted_ms = batch * draft.cost.ms(settings.device, dtype)
    if predicted_ms > WINDOW_MS[1] / 2.5 or (batch > _LARGEST_GRID_BATCH and len(draft.inputs[0].shape) > 2):
        return "no batch size gives it a fitting time"
    draft.full[BATCH] = batch
    try:
        probe = Probe(draft, result)
        graph = probe.checked_graph()
    except Dropped as dropped:
        return str(dropped)
    except (RuntimeError, ValueError):
        return "PyTorch refuses it"
    operators = tuple(dict.fromkeys(draft.operators))
    families = tuple(sorted({OPERATORS[name].family for name in operators}))
    # With dice of its own, so that a seed gives the same graphs whatever the share.
    varies = random.Random(f"{settings.seed}/{number}/varying").random() < settings.varying
    ranges = ranges_for(draft, result, probe) if varies else {}
    code = for_user(draft, result, ranges)
    return Written(graph, code, name_of(draft), level, dtype, odd, operators, families, predicted_ms, tuple(ranges))


def _compose(
    rng: random.Random, settings: SynthSettings, level: int, dtype: str, odd: bool
) -> tuple[Draft, Value] | None:
    chosen = frozenset(settings.operators or OPERATORS)
    for _ in range(_DRAFTS):
        draft = Draft(rng, settings.device, dtype, odd)
        try:
            result = _WRITERS[level](Composer(draft, chosen))
        except Unfit:  # It ran into a corner where no operator suits.
            continue
        if chosen.issuperset(draft.operators):  # Gated units and blocks bring layers of their own.
            return draft, result
    return None
