"""The dataset card. Its YAML header is what tells `datasets` which files make up each config."""

import re
from pathlib import Path
from typing import Any

import yaml

from ...schemas import InputError
from ...schemas.ranking import LEAST_REAL_GAIN
from ...schemas.rows import CONFIGS, DatasetRow, SftRow
from ..templating import render
from .dedup import NEAR
from .summary import ExportSummary

CARD_FILE = "README.md"
ABOUT_FILE = "ABOUT.md"
_SAMPLE_LINES = 60
_HEADER = re.compile(rb"\s*(?:\xef\xbb\xbf)?---\r?\n(.*?\n)---", re.DOTALL)
_MOST_CREDITS = 50
_AUTHORS = {
    "model": "model-written",
    "rules": "rule-written",
    "user": "given by the user",
    "import": "imported",
    "sweep": "another author's, with other values for the constants that it marked",
}


def read_about(folder: Path) -> str:
    """The user's own text for the card."""
    path = folder / ABOUT_FILE
    try:
        return path.read_text("utf-8-sig").strip() if path.is_file() else ""
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def render_card(summary: ExportSummary, sample: SftRow | None, about: str) -> str:
    header = {
        "license": summary.license,
        "task_categories": ["text-generation"],
        "tags": ["kernelgrove", "code", "kernels", "synthetic"],
        "configs": _configs(summary),
    }
    credits = [(origin, name, count) for origin, counts in summary.licenses.items() for name, count in counts.items()]
    credits.sort(key=lambda credit: -credit[2])
    return render(
        __package__,
        "card.md",
        header=yaml.safe_dump(header, sort_keys=False),
        summary=summary,
        present={name: config for name, config in summary.configs.items() if config.rows},
        about=about,
        sample={message.role: _quoted(message.content) for message in (*sample.prompt, *sample.completion)}
        if sample
        else {},
        row_types=CONFIGS,
        shared_columns=DatasetRow.model_fields,
        author_kinds=_AUTHORS,
        license=summary.license,
        near=NEAR,
        least_gain=f"{LEAST_REAL_GAIN - 1:.0%}",
        credits=credits[:_MOST_CREDITS],
        more_credits=sum(count for *_, count in credits[_MOST_CREDITS:]),
        from_kernelbench=any("kernelbench" in origin.lower() for origin in summary.origins),
    )


def update_header(card: Path, summary: ExportSummary, earlier: ExportSummary | None) -> list[str]:
    """A card that the user changed must still name the current shards, or no config loads. Their text stays."""
    text = card.read_bytes() if card.is_file() else b""
    found = _HEADER.match(text)
    try:
        header: Any = yaml.safe_load(found[1]) if found else None
        theirs = [config for config in header.get("configs") or () if config["config_name"] not in CONFIGS]
    except (yaml.YAMLError, AttributeError, KeyError, TypeError):
        return [f"{card} has no header that names the data files, so the configs will not load; copy in ours"]
    assert found
    wanted: dict[str, object] = {"configs": [*_configs(summary), *theirs]}
    if earlier and summary.license != earlier.license:
        wanted["license"] = summary.license
    changed, lines = [key for key in wanted if header.get(key) != wanted[key]], found[1]
    for key in changed:  # One key at a time, so that their comments and layout stay.
        entry = yaml.safe_dump({key: wanted[key]}, sort_keys=False).encode()
        old = re.search(rb"^%b *:.*\n(?:[- ].*\n|\r?\n|#.*\n(?=[- ]))*" % key.encode(), lines, re.MULTILINE)
        lines = lines[: old.start()] + entry + lines[old.end() :] if old else lines + entry
    if not changed:
        return []
    (partial := card.with_name(f".{card.name}")).write_bytes(text[: found.start(1)] + lines + text[found.end(1) :])
    partial.replace(card)
    return [f"Updated only {' and '.join(changed)} in the header of your {card}"]


def _quoted(text: str) -> str:
    """As an indented block, which nothing in it can end. The middle of a long one is left out."""
    lines, half = text.splitlines(), _SAMPLE_LINES // 2
    if len(lines) > _SAMPLE_LINES + 1:
        lines[half:-half] = [f"[... {len(lines) - 2 * half:,} more lines ...]"]
    return "\n".join(f"    {line}".rstrip() for line in lines)


def _configs(summary: ExportSummary) -> list[dict[str, Any]]:
    # `datasets` cannot load a config without rows, so the header leaves it out.
    present = [(name, config) for name, config in summary.configs.items() if config.rows]
    return [
        {
            "config_name": name,
            "default": place == 0,
            "data_files": [{"split": split, "path": list(files)} for split, files in config.files.items()],
        }
        for place, (name, config) in enumerate(present)
    ]
