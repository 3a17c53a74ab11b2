"""The summary page and the findings' text as an Encapsulated PDF. It can be printed, so it says whose it is."""

import io
import unicodedata
from typing import TYPE_CHECKING
from xml.sax.saxutils import escape

from pydicom import Dataset

from dicomnode import __version__
from dicomnode.imaging.dates import valid_date
from dicomnode.imaging.header import Header
from dicomnode.result_context import ResultContext
from dicomnode_prostate import wording
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.pictures.summary import draw_summary

if TYPE_CHECKING:
    from reportlab.pdfgen.canvas import Canvas

_MARGIN_PT = 36
_PICTURE_HEIGHT_PT = 600
# Fonts that a PDF viewer supplies itself, each with a codec that has the same letters.
_FONTS_BEYOND_LATIN = (("HeiseiKakuGo-W5", "shift_jis"), ("STSong-Light", "gbk"), ("HYGothic-Medium", "euc_kr"))
_WITHOUT_STROKE = str.maketrans("łŁđĐħĦ\N{LATIN SMALL LETTER DOTLESS I}", "lLdDhHi")


def encode_pdf(findings: Findings, context: ResultContext) -> list[Dataset]:
    """The PDF, for a study that was analysed and for one that was not."""
    document = context.new_object("pdf", "DOC")
    content = _pdf(findings, context, str(document.SeriesDescription))
    document.ConversionType = "WSD"
    document.BurnedInAnnotation = "YES"
    document.DocumentTitle = document.SeriesDescription
    document.ConceptNameCodeSequence = []
    document.AcquisitionDateTime = None
    document.VerificationFlag = "UNVERIFIED"
    document.MIMETypeOfEncapsulatedDocument = "application/pdf"
    document.EncapsulatedDocument = content
    document.EncapsulatedDocumentLength = len(content)
    return [document]


def _pdf(findings: Findings, context: ResultContext, title: str) -> bytes:
    from reportlab import platypus
    from reportlab.lib.pagesizes import A4
    from reportlab.lib.styles import ParagraphStyle, getSampleStyleSheet

    header = context.identity.header
    styles = getSampleStyleSheet()
    small = ParagraphStyle("small", styles["Normal"], fontSize=8)
    jpeg = io.BytesIO()
    draw_summary(findings, context.lineage.revision).save(jpeg, "JPEG", quality=92, subsampling=0)
    buffer = io.BytesIO()
    margins = dict.fromkeys(("leftMargin", "rightMargin", "topMargin", "bottomMargin"), _MARGIN_PT)
    page = platypus.SimpleDocTemplate(buffer, pagesize=A4, title=title, author="dicomnode", invariant=1, **margins)  # type: ignore[arg-type]

    def name_the_patient(canvas: "Canvas", _: object) -> None:
        footer = platypus.Paragraph(_markup(f"{_patient(header)}. Page {canvas.getPageNumber()}"), small)
        footer.wrapOn(canvas, page.width, _MARGIN_PT)
        footer.drawOn(canvas, _MARGIN_PT + 6, _MARGIN_PT / 3)

    identity = _identity(findings, header).items()
    content = [
        platypus.Paragraph(_markup(title), styles["Heading2"]),
        *(platypus.Paragraph(f"<b>{label}:</b> {_markup(text)}", styles["Normal"]) for label, text in identity),
        platypus.Spacer(0, 8),
        platypus.Image(jpeg, page.width - 12, _PICTURE_HEIGHT_PT, kind="proportional"),
        *(platypus.Paragraph(_markup(line), styles["BodyText"]) for line in _lines(findings) if line),
    ]
    page.build(content, onFirstPage=name_the_patient, onLaterPages=name_the_patient)
    return buffer.getvalue()


def _patient(header: Header) -> str:
    patient = header.patient
    name = " ".join(patient.name.replace("^", " ").replace("=", " / ").split())
    parts = [name or "No name", f"ID {patient.id or 'not given'}"]
    if valid_date(patient.birth_date):
        parts.append(f"born {_date(patient.birth_date)}")
    return ", ".join(parts)


def _date(text: str) -> str:
    digits = valid_date(text)
    return f"{digits[:4]}-{digits[4:6]}-{digits[6:]}" if digits else "not given"


def _identity(findings: Findings, header: Header) -> dict[str, str]:
    study = (header.study_description, f"accession number {header.accession_number or 'not given'}")
    models = (f"dicomnode {__version__}", f"bundle {findings.models or 'not used'}", *findings.outside_models)
    return {
        "Patient": _patient(header),
        "Study": ", ".join(filter(None, study)),
        "Study date": _date(header.study_date),
        "Reader": findings.reviewer or "none; no reader has released this result",
        "Model": ", ".join(models),
    }


def _lines(findings: Findings) -> list[str]:
    lines = [wording.impression(findings), *wording.cautions(findings), wording.gland_line(findings)]
    for lesion in findings.lesions or ():
        lines.append(f"{wording.lesion_line(lesion, findings)}. Sectors: {wording.sectors(lesion)}.")
    lines += [*wording.reading_lines(findings), *wording.rejected_lines(findings), *findings.minor_notes]
    if findings.sextants:
        lines.append(wording.LIMITS)
    return [*lines, wording.disclaimer(findings)]


def _markup(text: str) -> str:
    """Text for a paragraph. A letter that no font has loses its accent, or becomes a question mark."""
    return "".join(map(_letter, unicodedata.normalize("NFC", text).translate(_WITHOUT_STROKE)))


def _letter(letter: str) -> str:
    from reportlab.pdfbase import cidfonts, pdfmetrics

    if letter.encode("cp1252", "ignore"):
        return escape(letter) if letter.isprintable() else " "
    plain = unicodedata.normalize("NFKD", letter).encode("ascii", "ignore").decode()
    if plain:
        return escape(plain)
    for font, codec in _FONTS_BEYOND_LATIN:
        if letter.encode(codec, "ignore"):
            if font not in pdfmetrics.getRegisteredFontNames():
                pdfmetrics.registerFont(cidfonts.UnicodeCIDFont(font))
            return f'<font name="{font}">{letter}</font>'
    return "?"
