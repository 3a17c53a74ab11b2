"""Picks the axial T2, the ADC and the high-b image from a whole study."""

import re
from collections import defaultdict
from collections.abc import Iterable

from pydicom.uid import MRImageStorage

from dicomnode.choice import Choice, Rating, Verdict
from dicomnode.imaging.stack import Stack
from dicomnode.imaging.study import Series, Study, order
from dicomnode_prostate.findings import SeriesUsed
from dicomnode_prostate.roles import Role, is_calculated, is_fat_suppressed, role_of

TARGET_B = 1400.0
HIGH_B = 1000.0
_MIN_B_TO_EXTRAPOLATE = 500.0
_MIN_SLICES = 8
_WIDE_FIELD_MM = 280
# A repeat that is much shorter than the others was cut off, or is still arriving.
_MIN_SHARE_OF_LONGEST = 0.75

_PROSTATE = re.compile(r"prosta|pi-?rads|前立腺|前列腺|전립선|простат", re.IGNORECASE)
_MAY_HOLD_PROSTATE = re.compile(r"^$|PELV|BECKEN|BASSIN|BLADDER")
_INPUT_NAMES = {"t2": "the T2", "adc": "the ADC", "high_b": "the high-b image"}


def choose(study: Study) -> Choice:
    """Inputs are `t2`, `adc` and `high_b`, or `fit_<b>` and `extrapolate` where one of those has to be derived."""
    if reason := _why_not_prostate_mri(study):
        verdicts = {series.header.series_uid: Verdict("other", False, reason) for series in study.series}
        return Choice(Rating.NOT_MINE, reason, verdicts)

    by_role: dict[Role, list[Stack]] = defaultdict(list)
    for series in study.series:
        for stack in series.stacks:
            by_role[role_of(stack)].append(stack)

    inputs: dict[str, Stack] = {}
    t2 = max(_whole(by_role[Role.T2]), key=_t2_rank, default=None)
    if t2:
        inputs["t2"] = t2
    # Positions in another frame of reference say nothing about where the T2's voxels are.
    adcs, weighted = ([s for s in _whole(by_role[role]) if _same_frame(s, t2)] for role in (Role.ADC, Role.DIFFUSION))
    inputs |= _choose_diffusion(adcs, weighted)

    missing = _missing(inputs, by_role, study)
    if missing:
        rating = Rating.INSUFFICIENT
    else:
        rating = Rating.COMPLETE if {"adc", "high_b"} <= inputs.keys() else Rating.USABLE
    verdicts = {series.header.series_uid: _verdict(series, inputs, by_role) for series in study.series}
    return Choice(rating, "; ".join(missing) or None, verdicts, inputs)


def series_used(choice: Choice) -> SeriesUsed:
    return SeriesUsed(
        **{name: stack.header.series_uid for name, stack in choice.inputs.items() if name in _INPUT_NAMES}
    )


def _why_not_prostate_mri(study: Study) -> str | None:
    headers = [series.header for series in study.series]
    # Enhanced and Legacy Converted MR have UIDs under that of MR Image Storage.
    headers = [header for header in headers if f"{header.sop_class_uid}.".startswith(f"{MRImageStorage}.")]
    if not headers:
        return "the study holds no MR image"
    texts = (
        text for h in headers for text in (h.body_part, h.study_description, h.protocol_name, h.series_description)
    )
    if any(_PROSTATE.search(text) for text in texts):
        return None
    stated = {header.body_part for header in headers} - {""}
    if stated and not any(_MAY_HOLD_PROSTATE.search(part) for part in stated):
        return f"not a prostate MRI: the body part is {min(stated)[:16]}, and no description names the prostate"
    if all(header.patient_sex == "F" for header in headers):
        return "not a prostate MRI: the patient's sex is F, and no description names the prostate"
    return None


def _fault(stack: Stack, peers: Iterable[Stack]) -> str | None:
    if stack.fault:
        return stack.fault
    if len(stack) < _MIN_SLICES:
        return f"it has only {len(stack)} slices"
    longest = max(len(peer) for peer in peers if not peer.fault and _same_acquisition(peer, stack))
    if len(stack) < _MIN_SHARE_OF_LONGEST * longest:
        return f"it has only {len(stack)} slices where a like series has {longest}"
    return None


def _whole(stacks: list[Stack]) -> list[Stack]:
    return [stack for stack in stacks if not _fault(stack, stacks)]


def _same_frame(stack: Stack, t2: Stack | None) -> bool:
    return t2 is None or stack.header.frame_of_reference_uid == t2.header.frame_of_reference_uid


def _same_acquisition(first: Stack, second: Stack) -> bool:
    def protocol(stack: Stack) -> tuple[object, ...]:
        plane, header = stack.plane, stack.header
        pixel_mm = round(plane.pixel_spacing_mm[0], 2)
        return plane.rows, plane.columns, pixel_mm, header.echo_time_ms, header.repetition_time_ms

    return protocol(first) == protocol(second)


def _t2_rank(stack: Stack) -> tuple[object, ...]:
    slice_mm, row_mm, column_mm = stack.grid.spacing_mm
    small_field = min(stack.plane.rows * row_mm, stack.plane.columns * column_mm) < _WIDE_FIELD_MM
    usual_slices = 2 <= slice_mm <= 5
    original = "DERIVED" not in stack.header.image_type
    return not is_fat_suppressed(stack.header), small_field, usual_slices, original, order(stack.header)


def _is_high_b(stack: Stack) -> bool:
    b_value = stack.header.b_value
    return is_calculated(stack.header) if b_value is None else b_value >= HIGH_B


def _choose_diffusion(adcs: list[Stack], weighted: list[Stack]) -> dict[str, Stack]:
    high = [stack for stack in weighted if _is_high_b(stack)]

    def adc_rank(stack: Stack) -> tuple[object, ...]:
        # A map that is also typed as a trace was made afterwards, often from b-values too high for an ADC.
        made_inline = "TRACEW" not in stack.header.image_type
        return made_inline, any(_same_acquisition(stack, other) for other in high), order(stack.header)

    adc = max(adcs, key=adc_rank, default=None)
    inputs = {"adc": adc} if adc else {f"fit_{s.header.b_value:.0f}": s for s in _stacks_to_fit(weighted)}
    anchor = next(iter(inputs.values()), None)

    def weighted_rank(stack: Stack) -> tuple[object, ...]:
        b_value = stack.header.b_value
        beside_adc = anchor is not None and _same_acquisition(stack, anchor)
        return b_value is not None, beside_adc, -abs((b_value or TARGET_B) - TARGET_B), order(stack.header)

    if high:
        inputs["high_b"] = max(high, key=weighted_rank)
    elif lower := [stack for stack in weighted if (stack.header.b_value or 0) >= _MIN_B_TO_EXTRAPOLATE]:
        inputs["extrapolate"] = max(lower, key=weighted_rank)
    return inputs


def _stacks_to_fit(weighted: list[Stack]) -> list[Stack]:
    """The b-values of the latest series that spans enough of them. One series shares one signal scale."""
    by_series: dict[tuple[str, int, str], dict[float, Stack]] = defaultdict(dict)
    for stack in weighted:
        if stack.header.b_value is not None and not is_calculated(stack.header):
            by_series[order(stack.header)][stack.header.b_value] = stack
    for _, by_b in sorted(by_series.items(), reverse=True):
        # Above b=1000 the decay is no longer one exponential, so those images serve only if they must.
        for b_values in ([b for b in by_b if b <= HIGH_B], list(by_b)):
            if b_values and max(b_values) - min(b_values) >= _MIN_B_TO_EXTRAPOLATE:
                return [by_b[b] for b in sorted(b_values)]
    return []


def _rejection(stack: Stack, inputs: dict[str, Stack], by_role: dict[Role, list[Stack]]) -> str | None:
    role = role_of(stack)
    if fault := _fault(stack, by_role[role]):
        return fault
    if role is not Role.T2 and not _same_frame(stack, inputs.get("t2")):
        return "its frame of reference is not the T2's"
    return None


def _missing(inputs: dict[str, Stack], by_role: dict[Role, list[Stack]], study: Study) -> list[str]:
    def lacking(what: str, *roles: Role) -> str:
        for stack in (stack for role in roles for stack in reversed(by_role[role])):
            if why := _rejection(stack, inputs, by_role):
                return f"no usable {what} (series {stack.header.series_number}: {why})"
        return f"no {what}"

    has_adc = any(name == "adc" or name.startswith("fit_") for name in inputs)
    has_high_b = "high_b" in inputs or "extrapolate" in inputs
    missing = [] if "t2" in inputs else [lacking("axial T2 series", Role.T2)]
    if not has_adc and not has_high_b:
        missing.append(lacking("diffusion series", Role.ADC, Role.DIFFUSION))
    elif not has_adc:
        missing.append(lacking("ADC map or diffusion series to fit one from", Role.ADC, Role.DIFFUSION))
    elif not has_high_b:
        missing.append(lacking("diffusion image with a b-value of 500 or more", Role.DIFFUSION))
    if missing and any(series.header.frame_count > 1 for series in study.series):
        missing.append("multi-frame (Enhanced MR) images are not read")
    return missing


def _verdict(series: Series, inputs: dict[str, Stack], by_role: dict[Role, list[Stack]]) -> Verdict:
    if not series.stacks:
        return Verdict(Role.OTHER, False, "it holds no single-frame slices with a position")
    used = {name: stack for name, stack in inputs.items() if stack in series.stacks}
    stack = next(iter(used.values()), max(series.stacks, key=len))
    role = role_of(stack)
    b_values = "/".join(f"{s.header.b_value:.0f}" for s in series.stacks if s.header.b_value is not None)
    label = f"{role} b={b_values}" if role is Role.DIFFUSION and b_values else str(role)
    if used:
        return Verdict(label, True, "; ".join(dict.fromkeys(_use(name, stack) for name, stack in used.items())))
    rival = {Role.T2: "t2", Role.ADC: "adc", Role.DIFFUSION: "high_b"}.get(role)
    if rival is None:
        return Verdict(label, False, "only axial T2, ADC and diffusion images are used")
    if why := _rejection(stack, inputs, by_role):
        return Verdict(label, False, why)
    if role is Role.DIFFUSION and not any(map(_is_high_b, series.stacks)):
        return Verdict(label, False, f"it has no b-value of {HIGH_B:.0f} or more")
    winner = inputs[rival]
    repeated = _same_acquisition(stack, winner) and stack.header.b_value == winner.header.b_value
    why = "is a later repeat" if repeated and order(winner.header) > order(stack.header) else "ranks higher"
    return Verdict(label, False, f"series {winner.header.series_number} {why} as {_INPUT_NAMES[rival]}")


def _use(name: str, stack: Stack) -> str:
    b_value = "unknown" if stack.header.b_value is None else f"{stack.header.b_value:.0f}"
    return {
        "t2": "the T2: the latest complete one, small fields of view without fat suppression first",
        "adc": "the ADC: the latest complete one, those acquired with a high-b image first",
        "high_b": f"the high-b image (b={b_value}): nearest to {TARGET_B:.0f}, those acquired with the ADC first",
        "extrapolate": f"b={b_value} gives a computed high-b image, as the scanner sent none",
    }.get(name, "an ADC map is fitted from it, as the scanner sent none")
