"""The summary page and the findings' text as an Encapsulated PDF. Like the pictures, it names nobody."""

import io
from typing import Any
from xml.sax.saxutils import escape

from pydicom import Dataset

from dicomnode.result_context import ResultContext
from dicomnode_prostate import wording
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.pictures.summary import draw_summary

_MARGIN_PT = 36


def encode_pdf(findings: Findings, context: ResultContext) -> list[Dataset]:
    document = context.new_object("pdf", "DOC")
    content = _pdf(findings, context.lineage.revision, document.SeriesDescription)
    document.ConversionType, document.BurnedInAnnotation = "WSD", "NO"
    document.DocumentTitle, document.ConceptNameCodeSequence = document.SeriesDescription, []
    document.AcquisitionDateTime, document.VerificationFlag = None, "UNVERIFIED"
    document.MIMETypeOfEncapsulatedDocument = "application/pdf"
    document.EncapsulatedDocument, document.EncapsulatedDocumentLength = content, len(content)
    return [document]


def _pdf(findings: Findings, revision: int, title: str) -> bytes:
    from reportlab import platypus
    from reportlab.lib.pagesizes import A4
    from reportlab.lib.styles import getSampleStyleSheet

    lines = [wording.impression(findings), wording.gland_line(findings)]
    lines += [
        f"{wording.lesion_line(one, findings)}. Sectors: {wording.sectors(one)}." for one in findings.lesions or ()
    ]
    lines += [*wording.review_lines(findings)[1:], *findings.notes]
    lines += [wording.LIMITS if findings.sextants else "", wording.disclaimer(findings)]
    picture, jpeg, buffer = draw_summary(findings, revision), io.BytesIO(), io.BytesIO()
    picture.save(jpeg, "JPEG", quality=92, subsampling=0)
    margins: dict[str, Any] = dict.fromkeys(("leftMargin", "rightMargin", "topMargin", "bottomMargin"), _MARGIN_PT)
    page = platypus.SimpleDocTemplate(buffer, pagesize=A4, title=title, author="dicomnode", invariant=1, **margins)
    styles = getSampleStyleSheet()
    page.build(
        [
            platypus.Paragraph(escape(title), styles["Heading2"]),
            platypus.Image(jpeg, page.width - 12, page.height - 80, kind="proportional"),
            *(platypus.Paragraph(escape(line), styles["BodyText"]) for line in lines if line),
        ]
    )
    return buffer.getvalue()
