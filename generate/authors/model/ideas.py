"""Reads the ideas in a reply, whatever layout the model chose for its list."""

import json
import re

from ....schemas import Category
from ...search.ideas import guess_category
from .replies import part

IDEA_CHARS = 3000
LABEL = re.compile(
    r"(?:category\W*)?(memory(?:.access)?|asynchrony(?: and latency hiding)?|(?:data.type and )?precision"
    r"|compute(?: and instructions)?|parallelism(?: and occupancy)?|control.flow(?: and loops)?|algorithm)",
    re.IGNORECASE,
)
LEADING_LABEL = re.compile(
    rf"[\s*`]*[\[(]?{LABEL.pattern}[*`]*(?:[\])]|\s*:|\s+[-\u2013\u2014])[\s*`:]*", re.IGNORECASE
)
INVENTED_LABEL = re.compile(r"[\s*`]*\[[a-z][a-z_ -]{2,30}\][*`:]*\s+", re.IGNORECASE)
NUMBERED = re.compile(r"^ ?(?:#+ *)?\**(?:idea *)?\d+[.):]\**\s+", re.IGNORECASE | re.MULTILINE)
STATED = re.compile(r"^[ #*]*idea[ *]*:[ *]*", re.IGNORECASE | re.MULTILINE)
CODE_BEGINS = re.compile(r"```|~~~|^(?:import \w|from \S+ import |class ModelNew|<{4,} *SEARCH)", re.MULTILINE)
BULLETED = re.compile(r"^ ?(?:[-*\u2022]\s+|(?=\[\w+\]))", re.MULTILINE)


def parse_ideas(reply: str, cut_off: bool = False) -> list[tuple[str, Category]]:
    """From JSON objects, a numbered or bulleted list, or paragraphs that begin "Idea:". Other prose holds none."""
    items = _json_items(reply)
    if not items:
        prose = re.sub(r"```(?:python|cpp|c\+\+|cuda|c)\b.*?(?:```|\Z)", "", reply, flags=re.DOTALL).replace("```", "")
        layouts = [STATED] if STATED.match(prose.lstrip()) else [NUMBERED, BULLETED, STATED]
        items = next(filter(None, (layout.split(prose)[1:] for layout in layouts)), [])[: -1 if cut_off else None]
        # What follows the last item after a blank line is a farewell, unless the item is only a heading so far.
        if items and len(first := re.split(r"\n\s*\n(?=\S)", items[-1])[0]) > 80:
            items[-1] = first
    ideas: list[tuple[str, Category]] = []
    for item in items:
        label = LEADING_LABEL.match(item)
        tag = label or INVENTED_LABEL.match(item)
        text = " ".join(item[tag.end() if tag else 0 :].replace("**", "").split())[:IDEA_CHARS]
        if re.search(r"\w", text):
            ideas.append((text.encode(errors="replace").decode(), guess_category(label[1] if label else item)))
    return ideas


def idea_before_code(reply: str) -> tuple[str, Category] | None:
    """The idea of a reply that holds its kernel too: what it says before its code."""
    prose = STATED.split(CODE_BEGINS.split(reply, maxsplit=1)[0], maxsplit=1)[-1]
    return next(iter(parse_ideas(f"Idea: {' '.join(prose.split())}")), None)


def _json_items(reply: str) -> list[str]:
    items = []
    for start in re.finditer(r'\{\s*"', reply):
        try:
            fields = json.JSONDecoder().raw_decode(reply, start.start())[0]
        except (ValueError, RecursionError):
            continue
        if text := part(fields, "idea", str) or part(fields, "text", str) or part(fields, "description", str):
            label = LABEL.match(part(fields, "category", str))
            items.append(f"[{label[1]}] {text}" if label else text)
    return items
