"""The summary page: the verdict in large type, the sextants, the lesion table and key images."""

from collections.abc import Sequence

from PIL import Image, ImageDraw

from dicomnode_prostate import wording
from dicomnode_prostate.anatomy.shapes import widest_slice
from dicomnode_prostate.findings import Findings, Lesion
from dicomnode_prostate.outputs.structures import Colour, lesion_rgb
from dicomnode_prostate.pictures import diagram
from dicomnode_prostate.pictures.canvas import BLACK, DARK, GREY, WHITE, font, wrapped, write
from dicomnode_prostate.pictures.panels import GAP, draw_panels

WIDTH, _MARGIN = 1280, 20
_INNER = WIDTH - 2 * _MARGIN
_LARGE, _SMALL = (_INNER - 2 * GAP) // 3, (_INNER - _MARGIN - 4 * GAP) // 6
_NEGATIVE_RGB, _REFUSED_RGB, _INCOMPLETE_RGB = (0, 94, 160), (235, 235, 235), (204, 121, 167)
_TABLE_LEFT, _TABLE_TOP, _ROW_HEIGHT = 470, 84, 58
_COLUMNS = {"Lesion": 0, "Category": 280, "Size": 385, "Volume": 475, "ADC": 575, "Capsule contact": 645}


def draw_summary(findings: Findings, revision: int) -> Image.Image:
    parts = [_verdict(findings)]
    if findings.sextants is None:
        parts.append(_text([f"Reason: {findings.reason}.", "This says nothing about cancer."], 36))
        parts.append(_text([wording.gland_line(findings)], 26, GREY))
    else:
        if short := wording.unseen(findings):
            warning = f"INCOMPLETE. Cancer cannot be excluded in: {wording.listed(short)}"
            parts.append(_text([warning], 28, BLACK, _INCOMPLETE_RGB))
        parts += [_overview(findings), *_key_images(findings)]
        parts.append(_text([*wording.review_lines(findings)[1:], *findings.notes, wording.LIMITS], 16, GREY))
    parts.append(_text([wording.disclaimer(findings) + (f" Revision {revision}." if revision > 1 else "")], 22))
    page, top = Image.new("RGB", (WIDTH, sum(part.height for part in parts)), DARK), 0
    for part in parts:
        page.paste(part, (0, top))
        top += part.height
    return page


def _headline(findings: Findings) -> tuple[str, str, Colour]:
    if findings.lesions is None:
        return "AI prostate MRI: no result", "NOT ANALYSED", _REFUSED_RGB
    if findings.lesions:
        first, count = findings.lesions[0], len(findings.lesions)
        place = wording.place(first).replace(first.sextants[0].side, first.sextants[0].side.upper())
        verdict = f"{place},  {first.longest_diameter_mm or 0:.0f} mm,  category {first.category}"
        colour = diagram.CATEGORY_RGB[max(first.category, 3)]
        return f"AI estimate: {'one lesion' if count == 1 else f'the worst of {count} lesions'}", verdict, colour
    if wording.raised_without_lesion(findings):
        return "AI estimate", f"No focal lesion, but category {findings.category}", diagram.CATEGORY_RGB[3]
    if wording.unseen(findings):
        return "AI estimate", "Part of the gland was not assessed", _INCOMPLETE_RGB
    how = "after review" if findings.review and findings.review.rejected else "found"
    return "AI estimate", f"No lesion {how},  category {findings.category}", _NEGATIVE_RGB


def _verdict(findings: Findings) -> Image.Image:
    caption, verdict, colour = _headline(findings)
    banner, ink = Image.new("RGB", (WIDTH, 128), colour), WHITE if colour == _NEGATIVE_RGB else BLACK
    if findings.lesions is None:
        draw = ImageDraw.Draw(banner)
        for left in range(640, WIDTH + 128, 64):
            draw.polygon([(left, 0), (left + 32, 0), (left - 32, 128), (left - 64, 128)], BLACK)
    write(banner, (_MARGIN, 26), caption, 26, ink)
    write(banner, (_MARGIN, 82), verdict, 64, ink, bold=True)
    return banner


def _text(paragraphs: Sequence[str], size: int, ink: Colour = WHITE, paper: Colour = DARK) -> Image.Image:
    lines, step = [line for text in paragraphs for line in wrapped(text, size, _INNER)], round(size * 1.3)
    block = Image.new("RGB", (WIDTH, step * len(lines) + size // 2 * 2), paper)
    for number, line in enumerate(lines):
        write(block, (_MARGIN, size // 2 + step * (number + 0.5)), line, size, ink)
    return block


def _overview(findings: Findings) -> Image.Image:
    lesions = findings.lesions or ()
    height = max(diagram.HEIGHT + 20, _TABLE_TOP + 40 + _ROW_HEIGHT * len(lesions))
    block = Image.new("RGB", (WIDTH, height), DARK)
    block.paste(diagram.draw_diagram(findings), (_MARGIN, 12))
    gland, _, psa = wording.gland_line(findings).partition(", ")
    write(block, (_TABLE_LEFT, 30), gland, 28)
    write(block, (_TABLE_LEFT, 64), psa, 24)
    if not lesions:
        for number, line in enumerate(wrapped(wording.impression(findings), 28, WIDTH - _TABLE_LEFT - _MARGIN)):
            write(block, (_TABLE_LEFT, _TABLE_TOP + 50 + 36 * number), line, 28)
        return block
    for heading, left in _COLUMNS.items():
        write(block, (_TABLE_LEFT + left, _TABLE_TOP + 18), heading, 18, GREY)
    for number, lesion in enumerate(lesions):
        _lesion_row(block, lesion, _TABLE_TOP + 34 + _ROW_HEIGHT * number)
    return block


def _lesion_row(block: Image.Image, lesion: Lesion, top: int) -> None:
    draw = ImageDraw.Draw(block)
    draw.line([(_TABLE_LEFT, top), (WIDTH - _MARGIN, top)], (70, 75, 84))
    draw.circle((_TABLE_LEFT + 15, top + 22), 15, lesion_rgb(lesion))
    write(block, (_TABLE_LEFT + 15, top + 22), str(lesion.number), 20, BLACK, "mm", bold=True)
    write(block, (_TABLE_LEFT + 40, top + 20), wording.place(lesion).capitalize()[:-2] + wording.place(lesion)[-2:], 26)
    cells = (
        f"{lesion.category} ({wording.percent(lesion.probability)})",
        f"{lesion.longest_diameter_mm or 0:.0f} mm",
        f"{lesion.volume_ml:.2f} ml",
        "-" if lesion.mean_adc_um2_s is None else f"{lesion.mean_adc_um2_s:.0f}",
        f"{lesion.capsule_contact_mm or 0:.0f} mm",
    )
    for cell, left in zip(cells, list(_COLUMNS.values())[1:], strict=True):
        write(block, (_TABLE_LEFT + left, top + 20), cell, 23)
    extension = "Extension suspected (unvalidated)" if lesion.epe else ""
    write(block, (WIDTH - _MARGIN, top + 45), extension, 17, anchor="rm", bold=True)
    room = WIDTH - _MARGIN - _TABLE_LEFT - 60 - font(17).getlength(extension)
    first, *rest = wrapped(wording.sectors(lesion) or " -", 16, room)
    write(block, (_TABLE_LEFT + 40, top + 45), first + (" ..." if rest else ""), 16, GREY)


def _key_images(findings: Findings) -> list[Image.Image]:
    """The index lesion large, and the others two to a row."""
    maps = findings.maps
    assert maps is not None
    shown = [
        (
            ", ".join(filter(None, (f"Lesion {one.number}", wording.place(one), wording.image(one)))),
            lesion_rgb(one),
            widest_slice(mask),
        )
        for one, mask in zip(findings.lesions or (), maps.lesions, strict=True)
    ] or [("The gland's widest slice", GREY, widest_slice(maps.zones.voxels > 0))]
    rows = []
    for group, size in [(shown[:1], _LARGE), *((shown[at : at + 2], _SMALL) for at in range(1, len(shown), 2))]:
        row = Image.new("RGB", (WIDTH, size + 38), DARK)
        for position, (caption, colour, index) in enumerate(group):
            left = _MARGIN + position * (_INNER + _MARGIN) // 2
            write(row, (left, 18), caption, 22, colour)
            row.paste(draw_panels(findings, index, size), (left, 34))
        rows.append(row)
    return rows
