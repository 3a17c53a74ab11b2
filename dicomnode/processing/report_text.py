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
    """Raises UsageError for a file that is no template."""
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


def site_text(pipeline: Pipeline[Any], findings: BaseFindings, template: Path) -> str:
    """The text that the site's template makes of an analysed study. Raises UsageError where the template fails."""
    compiled = read_template(template)
    values = pipeline.report_values(findings)
    try:
        return compiled.render(values).strip()
    except (TemplateError, ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise UsageError(f"report_template: {error}") from error


def report_text(pipeline: Pipeline[Any], findings: BaseFindings, template: Path | None) -> str:
    """The text from the site's template. Where there is none, or it fails, the pipeline's own template is used.

    A template never sees a study that was not analysed, because it could make that read like a negative study.
    """
    if findings.status is not Status.ANALYSED:
        return "\n".join(pipeline.describe(findings))
    remark = ""
    if template:
        try:
            return site_text(pipeline, findings, template)
        except UsageError as error:
            # The error's text could quote a value of the findings.
            log.error("The report template failed, so the built-in one is used; `dicomnode doctor` names the cause")
            remark = f"\n(This is the built-in text, as the site's template failed: {error})"
    built_in = _compiled(pipeline.report_template)
    return built_in.render(pipeline.report_values(findings)).strip() + remark
