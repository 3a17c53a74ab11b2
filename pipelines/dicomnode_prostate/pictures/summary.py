"""The summary page: the verdict in large type, the sextants, the lesion table, the sector map and key images."""

from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw

from dicomnode.review import Colour
from dicomnode_prostate import wording
from dicomnode_prostate.anatomy.shapes import widest_slice
from dicomnode_prostate.findings import Findings, Lesion
from dicomnode_prostate.pictures import diagram, sector_map
from dicomnode_prostate.pictures.canvas import BLACK, DARK, GREY, WHITE, numbered_dot, wrapped, write
from dicomnode_prostate.pictures.panels import GAP, draw_panels
from dicomnode_prostate.scoring import REPORTED_FROM_CATEGORY
from dicomnode_prostate.structures import lesion_rgb

WIDTH = 1280
_MARGIN = 20
_INNER_WIDTH = WIDTH - 2 * _MARGIN
_LARGE_PANEL = (_INNER_WIDTH - 2 * GAP) // 3
_SMALL_PANEL = (_INNER_WIDTH - _MARGIN - 4 * GAP) // 6
_TABLE_LEFT = 470
_TABLE_WIDTH = WIDTH - _TABLE_LEFT - _MARGIN
_COLUMNS = {"Lesion": 0, "Category": 255, "Size": 385, "Volume": 470, "ADC, low 10%": 565, "Contact": 705}
_NEGATIVE_RGB = (0, 94, 160)
_REFUSED_RGB = (235, 235, 235)
_INCOMPLETE_RGB = (204, 121, 167)
_CAUTION_RGB = (255, 236, 179)


class _Headline(NamedTuple):
    caption: str
    verdict: str
    colour: Colour


class _KeyImage(NamedTuple):
    caption: str
    colour: Colour
    slice_index: int


def draw_summary(findings: Findings, revision: int) -> Image.Image:
    """The whole page."""
    parts = [_banner(findings)]
    if findings.sextants is None:
        parts.append(_text([f"Reason: {findings.reason}.", "This says nothing about cancer."], 36))
        parts.append(_text([wording.gland_line(findings), *wording.reading_lines(findings)], 26, GREY))
    else:
        not_seen = wording.unseen(findings)
        if not_seen:
            warning = f"INCOMPLETE. Cancer cannot be excluded in: {wording.listed(not_seen)}"
            parts.append(_text([warning], 28, BLACK, _INCOMPLETE_RGB))
        parts.append(_text(wording.cautions(findings), 24, BLACK, _CAUTION_RGB))
        parts += [_overview(findings), _text(wording.reading_lines(findings), 22), *_key_images(findings)]
        parts.append(_text([*wording.rejected_lines(findings), *findings.minor_notes, wording.LIMITS], 16, GREY))
    parts.append(_text([wording.outside_models_line(findings)], 18))
    parts.append(_text([wording.disclaimer(findings) + (f" Revision {revision}." if revision > 1 else "")], 22))
    return _stacked(parts, WIDTH)


def _stacked(parts: Sequence[Image.Image], width: int) -> Image.Image:
    page = Image.new("RGB", (width, sum(part.height for part in parts)), DARK)
    top = 0
    for part in parts:
        page.paste(part, (0, top))
        top += part.height
    return page


def _text(
    paragraphs: Sequence[str],
    size: int,
    ink: Colour = WHITE,
    paper: Colour = DARK,
    width: int = WIDTH,
    margin: int = _MARGIN,
) -> Image.Image:
    """A block of text. Without any text it has no height."""
    lines = [line for text in paragraphs for line in wrapped(text, size, width - 2 * margin)]
    step = round(size * 1.3)
    padding = size // 3 if lines else 0
    block = Image.new("RGB", (width, step * len(lines) + 2 * padding), paper)
    for number, line in enumerate(lines):
        write(block, (margin, padding + step * (number + 0.5)), line, size, ink)
    return block


def _headline(findings: Findings) -> _Headline:
    if findings.lesions is None:
        return _Headline("AI prostate MRI: no result", "NOT ANALYSED", _REFUSED_RGB)
    source = "AI, uncalibrated" if findings.uncalibrated else "AI estimate"
    if findings.lesions:
        return _lesion_headline(findings.lesions, source, findings)
    if findings.reading.has_vesicle_invasion:
        return _Headline("Reader's finding", "Seminal vesicle invasion", diagram.CATEGORY_RGB[5])
    if findings.reading.has_inadequate_images:
        return _Headline("Reader's finding", "Inadequate images (PI-QUAL 1)", _INCOMPLETE_RGB)
    if wording.raised_without_lesion(findings):
        return _Headline(source, f"No focal lesion, but category {findings.category}", diagram.CATEGORY_RGB[3])
    if wording.unseen(findings):
        return _Headline(source, "Part of the gland was not assessed", _INCOMPLETE_RGB)
    how = "after review" if findings.review and findings.review.rejected else "found"
    caption = "After review" if findings.is_overruled else source
    return _Headline(caption, f"No lesion {how},  category {findings.category}", _NEGATIVE_RGB)


def _lesion_headline(lesions: Sequence[Lesion], source: str, findings: Findings) -> _Headline:
    index = lesions[0]
    side = index.sextants[0].side
    scale = "PI-RADS" if index.scored_by_reader else "category"
    verdict = f"{wording.place(index).replace(side, side.upper())},  {wording.size(index)},  {scale} {index.category}"
    caption = "Reader's score" if index.scored_by_reader else source
    caption += ": one lesion" if len(lesions) == 1 else f": the index lesion of {len(lesions)}"
    if findings.category != index.category:
        caption += f". The study's category is {findings.category or 'not assessable'}"
    # The colour is the study's, so that a low index lesion cannot make the page look clear.
    if findings.category is None:
        return _Headline(caption, verdict, _INCOMPLETE_RGB)
    if findings.category < REPORTED_FROM_CATEGORY:
        return _Headline(caption, verdict, _NEGATIVE_RGB)
    return _Headline(caption, verdict, diagram.CATEGORY_RGB[findings.category])


def _banner(findings: Findings) -> Image.Image:
    headline = _headline(findings)
    banner = Image.new("RGB", (WIDTH, 128), headline.colour)
    if findings.lesions is None:
        draw = ImageDraw.Draw(banner)
        for left in range(640, WIDTH + 128, 64):
            draw.polygon([(left, 0), (left + 32, 0), (left - 32, 128), (left - 64, 128)], BLACK)
    ink = WHITE if headline.colour == _NEGATIVE_RGB else BLACK
    write(banner, (_MARGIN, 26), headline.caption, 26, ink)
    write(banner, (_MARGIN, 82), headline.verdict, 64, ink, bold=True)
    return banner


def _overview(findings: Findings) -> Image.Image:
    """The sextants on the left. The gland, the lesions and their sectors on the right."""
    assert findings.gland is not None
    psa_ink = diagram.CATEGORY_RGB[4] if findings.psa_density_is_raised else WHITE
    parts = [
        _column_text(f"Gland volume {wording.gland_volume(findings.gland)}", 25),
        _column_text(wording.psa_line(findings), 23, psa_ink),
    ]
    if findings.lesions:
        parts.append(_table_headings())
        parts += [_lesion_row(lesion, findings) for lesion in findings.lesions]
        parts.append(sector_map.draw_sector_map(findings.lesions))
    else:
        parts.append(_column_text(wording.impression(findings), 28))
    column = _stacked(parts, _TABLE_WIDTH)
    block = Image.new("RGB", (WIDTH, max(diagram.HEIGHT, column.height) + 20), DARK)
    block.paste(diagram.draw_diagram(findings), (_MARGIN, 12))
    block.paste(column, (_TABLE_LEFT, 10))
    return block


def _column_text(text: str, size: int, ink: Colour = WHITE) -> Image.Image:
    return _text([text], size, ink, width=_TABLE_WIDTH, margin=0)


def _table_headings() -> Image.Image:
    row = Image.new("RGB", (_TABLE_WIDTH, 32), DARK)
    for heading, left in _COLUMNS.items():
        write(row, (left, 17), heading, 18, GREY)
    return row


def _lesion_row(lesion: Lesion, findings: Findings) -> Image.Image:
    remarks = [wording.origin(lesion), wording.readers_scores(lesion), wording.extension(lesion)]
    if lesion.estimate and lesion.reader:
        remarks.append(f"model: {wording.models_view(lesion, findings)}")
    room = _TABLE_WIDTH - 40
    lines = [(line, GREY) for line in wrapped(wording.sectors(lesion), 16, room)]
    lines += [(line, WHITE) for line in wrapped("; ".join(filter(None, remarks)), 16, room)]
    row = Image.new("RGB", (_TABLE_WIDTH, 42 + 20 * len(lines)), DARK)
    ImageDraw.Draw(row).line([(0, 0), (_TABLE_WIDTH, 0)], (70, 75, 84))
    numbered_dot(row, (16, 22), lesion.number, lesion_rgb(lesion), 16)
    place = wording.place(lesion)
    write(row, (40, 20), place[0].upper() + place[1:], 26)
    for cell, left in zip(_cells(lesion, findings), list(_COLUMNS.values())[1:], strict=True):
        write(row, (left, 20), cell, 22)
    for number, (line, ink) in enumerate(lines):
        write(row, (40, 46 + 20 * number), line, 16, ink)
    return row


def _cells(lesion: Lesion, findings: Findings) -> tuple[str, ...]:
    by_model = lesion.probability is not None and not lesion.scored_by_reader
    whose = wording.percent(lesion.probability or 0, findings) if by_model else "reader"
    adc_values = (lesion.mean_adc_um2_s, lesion.adc_10th_percentile_um2_s)
    return (
        f"{lesion.category} ({whose})",
        wording.size(lesion),
        f"{lesion.volume_ml:.2f} ml",
        ", ".join("-" if value is None else f"{value:.0f}" for value in adc_values),
        f"{lesion.capsule_contact_mm or 0:.0f} mm",
    )


def _key_images(findings: Findings) -> list[Image.Image]:
    """The index lesion large, and the others two to a row."""
    maps = findings.maps
    assert maps is not None
    shown = []
    for lesion, mask in zip(findings.lesions or (), maps.lesions, strict=True):
        caption = ", ".join(filter(None, (f"Lesion {lesion.number}", wording.place(lesion), wording.image(lesion))))
        shown.append(_KeyImage(caption, lesion_rgb(lesion), widest_slice(mask)))
    if not shown:
        shown.append(_KeyImage("The gland's widest slice", GREY, widest_slice(maps.anatomy.gland.voxels)))
    rows = [_key_image_row(findings, shown[:1], _LARGE_PANEL)]
    rows += [_key_image_row(findings, shown[first : first + 2], _SMALL_PANEL) for first in range(1, len(shown), 2)]
    return rows


def _key_image_row(findings: Findings, key_images: Sequence[_KeyImage], size: int) -> Image.Image:
    row = Image.new("RGB", (WIDTH, size + 38), DARK)
    for position, key_image in enumerate(key_images):
        left = _MARGIN + position * (_INNER_WIDTH + _MARGIN) // 2
        write(row, (left, 18), key_image.caption, 22, key_image.colour)
        row.paste(draw_panels(findings, key_image.slice_index, size), (left, 34))
    return row
