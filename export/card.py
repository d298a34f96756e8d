"""The dataset card. Its YAML header is what tells `datasets` which files make up each config."""

from importlib import resources

import jinja2
import yaml

from ..schemas.rows import CONFIGS, Row
from .dedup import NEAR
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
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters["cell"] = lambda text: " ".join(str(text).split()).replace("|", "\\|").replace("<", "&lt;")
    environment.filters["number"] = "{:,}".format
    template = resources.files(__package__).joinpath("templates/card.md").read_text(encoding="utf-8")
    return environment.from_string(template).render(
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
