"""The dataset card. Its YAML header is what tells `datasets` which files make up each config."""

import yaml

from ..schemas.rows import CONFIGS, Row
from .dedup import NEAR
from .files import render
from .runs import LEAST_REAL_GAIN
from .settings import ExportSettings
from .summary import ExportSummary

CARD_FILE = "README.md"
_AUTHORS = {"model": "model-written", "rules": "rule-written", "user": "given by the user", "import": "imported"}


def render_card(summary: ExportSummary, settings: ExportSettings) -> str:
    # `datasets` cannot load a config without rows, so the header leaves it out.
    present = {name: config for name, config in summary.configs.items() if config.rows}
    header = {
        "license": settings.license,
        "task_categories": ["text-generation"],
        "tags": ["kernelgrove", "code", "kernels", "synthetic"],
        "configs": [
            {
                "config_name": name,
                "default": name == next(iter(present)),
                "data_files": [{"split": split, "path": list(files)} for split, files in config.files.items()],
            }
            for name, config in present.items()
        ],
    }
    return render(
        "card.md",
        header=yaml.safe_dump(header, sort_keys=False),
        summary=summary,
        present=present,
        row_types=CONFIGS,
        shared_columns=Row.model_fields,
        author_kinds=_AUTHORS,
        license=settings.license,
        near=NEAR,
        least_gain=f"{LEAST_REAL_GAIN - 1:.0%}",
        from_kernelbench=any("kernelbench" in origin.lower() for origin in summary.origins),
    )
