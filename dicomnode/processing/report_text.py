"""Text for the dictated report, from a template that the site can edit."""

import logging
from functools import lru_cache
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateError, TemplateSyntaxError
from jinja2.sandbox import SandboxedEnvironment

from dicomnode.errors import UsageError
from dicomnode.pipeline import BaseFindings, Pipeline, Status

log = logging.getLogger(__name__)


@lru_cache(maxsize=4)
def _compiled(source: str) -> Template:
    return SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True).from_string(source)


def read_template(path: Path) -> Template:
    try:
        source = path.read_text(encoding="utf-8-sig")
        if not source.strip() or "\0" in source:
            raise UsageError(f"report_template: {path} holds no text in UTF-8")
        # Unseen spaces after a tag would leave empty lines.
        return _compiled("\n".join(line.rstrip() for line in source.splitlines()))
    except OSError as error:
        raise UsageError(f"report_template: cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"report_template: {path} is not in UTF-8") from error
    except TemplateSyntaxError as error:
        raise UsageError(f"report_template: {path}, line {error.lineno}: {error.message}") from error


def report_text(pipeline: Pipeline[Any], findings: BaseFindings, template: Path | None) -> str:
    """A template never sees a study that was not analysed, which it could make read like a negative one."""
    if findings.status is not Status.ANALYSED:
        return "\n".join(pipeline.describe(findings))
    values, fault = pipeline.report_values(findings), ""
    if template:
        try:
            return read_template(template).render(values).strip()
        except (UsageError, TemplateError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            log.error("The report template failed (%s), so the built-in one is used", type(error).__name__)
            fault = f"\n(This is the built-in text, as the site's template failed: {error})"
    return _compiled(pipeline.report_template).render(values).strip() + fault
