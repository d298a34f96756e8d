"""Fills the templates of the card, the packages' READMEs and the report."""

from functools import cache

import jinja2


def render(package: str, template: str, /, **values: object) -> str:
    """The template is in the `templates` folder of `package`."""
    return _environment(package).get_template(template).render(**values)


@cache
def _environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["cell"] = _cell
    environment.filters["number"] = "{:,}".format
    return environment


def _cell(text: object) -> str:
    """One line of Markdown that holds no markup."""
    return " ".join(str(text).split()).replace("|", "\\|").replace("<", "&lt;").replace("](", "]\\(")
