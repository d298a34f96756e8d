"""The rule that finds the place of each of the reference's weights in a candidate.

The verifier and every kernel package must agree on it. Packages get this very file, so it imports nothing of ours.
"""

from collections.abc import Callable, Mapping, Set
from typing import Any

Tensors = Mapping[str, Any]
"""By name. Only their own methods are used, since `schemas` does not import torch."""


def match_weights(theirs: Tensors, ours: Tensors, parameters: Set[str], our_parameters: Set[str]) -> dict[str, str]:
    """The candidate's name for each of the reference's names. Both hold their initial values, from the same seed.

    `parameters` and `our_parameters` name those of each side that are no buffers.
    """
    places: dict[str, str] = {}

    def same_name(a: str, b: str) -> bool:
        return a == b and theirs[a].squeeze().shape == ours[b].squeeze().shape

    def same_values(a: str, b: str) -> bool:
        x, y = theirs[a].flatten(), ours[b].flatten()
        return x.shape == y.shape and x.dtype == y.dtype and bool(x.equal(y.to(x.device)))

    def is_random(a: str) -> bool:
        return bool((theirs[a] != theirs[a].flatten()[0]).any())

    def same_shape(a: str, b: str) -> bool:
        return same_role(a, b) and theirs[a].shape == ours[b].shape

    def same_role(a: str, b: str) -> bool:
        same_kind = theirs[a].is_floating_point() == ours[b].is_floating_point()
        return same_kind and (a in parameters) == (b in our_parameters)

    def pair(fits: Callable[[str, str], bool]) -> None:
        taken = set(places.values())
        for name in theirs:
            if name not in places:
                place = next((other for other in ours if other not in taken and fits(name, other)), None)
                if place is not None:
                    places[name] = place
                    taken.add(place)

    def pair_in_order() -> None:
        """If the parameters that are left line up, and no initial 0 or 1 speaks against it."""
        left = [name for name in theirs if name in parameters and name not in places]
        free = [b for b in ours if b in our_parameters and b not in places.values()]
        pairs = list(zip(left, free, strict=False))
        if len(left) == len(free) and all(same_shape(a, b) and (is_random(a) or same_values(a, b)) for a, b in pairs):
            places.update(pairs)

    pair(lambda a, b: "." in a and same_name(a, b))
    # Where names differ, a bare one that happens to agree ("bias") can mislead; values from the same seed cannot.
    if not all(name in ours and same_name(name, name) for name in parameters):
        pair(lambda a, b: same_values(a, b) and is_random(a))
    pair(same_name)
    pair_in_order()
    pair(lambda a, b: same_role(a, b) and same_values(a, b))
    pair(lambda a, b: same_shape(a, b) and (a in parameters or is_random(a)))
    pair(lambda a, b: a in parameters and theirs[a].squeeze().shape == ours[b].squeeze().shape)
    return places
