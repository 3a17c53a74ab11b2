"""The choice of series in words: what became of each series, what is missing, and what the reader should know."""

from dicomnode.choice import Verdict
from dicomnode.imaging.stack import Stack, why_unreadable
from dicomnode.imaging.study import Series, Study, order
from dicomnode_prostate.selection.candidates import INPUT_ROLES
from dicomnode_prostate.selection.inputs import HIGH_B, MIN_B_TO_EXTRAPOLATE, TARGET_B, Inputs
from dicomnode_prostate.selection.roles import Role, is_axial, role_of_image, rule_for
from dicomnode_prostate.settings import SeriesRule

_SERIES_UID_BY_IMAGE = "each of its images has its own Series Instance UID"
_INPUT_OF_ROLE = {Role.T2: "t2", Role.ADC: "adc", Role.DIFFUSION: "high_b"}
_INPUT_WORDS = {"t2": "the T2", "adc": "the ADC", "high_b": "the high-b image"}


def verdict(series: Series, inputs: Inputs, rules: tuple[SeriesRule, ...]) -> Verdict:
    """What a series is, and why it is used or not. Where only a part is used, it says why the rest is not."""
    if not series.stacks:
        return Verdict(Role.OTHER, False, _why_no_stack(series))
    used = {name: stack for name, stack in inputs.by_name.items() if stack in series.stacks}
    main = next(iter(used.values()), max(series.stacks, key=len))
    if used:
        reason = "; ".join(dict.fromkeys(_use(name, stack) for name, stack in used.items()))
        left_out = series.left_out(list(used.values()))
        if left_out:
            reason += f"; not used: {left_out}"
    else:
        reason = _why_not(series, main, inputs)
    rule = rule_for(series.header, rules)
    if rule:
        reason += f" (site rule '{rule.description.pattern}')"
    return Verdict(_label(series, main, inputs.candidates.roles[main]), bool(used), reason)


def missing(study: Study, inputs: Inputs) -> list[str]:
    """Each input that the study lacks, with the fault of the latest series that could have been it."""

    def lacking(what: str, *roles: Role) -> str:
        for series in reversed(study.series):
            why = _fault(series, roles, inputs)
            if why:
                why = _SERIES_UID_BY_IMAGE if _is_split_by_image(series, study) else why
                return f"no usable {what} (series {series.header.series_number}: {why})"
        return f"no {what}"

    found = [] if inputs.t2 else [lacking("axial T2 series", Role.T2)]
    if not (inputs.has_adc or inputs.has_high_b or inputs.weighted):
        return [*found, lacking("diffusion series", Role.ADC, Role.DIFFUSION)]
    if not inputs.has_adc:
        found.append(lacking("ADC map or diffusion series to fit one from", Role.ADC, Role.DIFFUSION))
    if not inputs.has_high_b:
        found.append(lacking(f"diffusion image with a b-value of {MIN_B_TO_EXTRAPOLATE:.0f} or more", Role.DIFFUSION))
    return found


def notes(study: Study, inputs: Inputs) -> list[str]:
    """Faults of the images that did not stop the analysis, and may have changed it."""
    found = []
    stacks = inputs.by_name.values()
    headers = [image.header for stack in stacks for image in stack.instances]
    lossy = sorted({header.series_number for header in headers if header.is_lossy})
    if lossy:
        listed = ", ".join(map(str, lossy))
        found.append(f"The images of series {listed} went through lossy compression, which can hide small lesions.")
    if len({stack.frame_of_reference_uid for stack in stacks}) > 1:
        found.append("The headers do not show that diffusion and T2 share a frame of reference. This was assumed.")
    for series in study.series:
        used = [stack for stack in series.stacks if stack in stacks]
        number = series.header.series_number
        if any(stack.strays for stack in used):
            found.append(f"Series {number} was used in part, without {series.left_out(used)}.")
        elif not used and _has_faulty_headers(series):
            why = _fault(series, INPUT_ROLES, inputs)
            if why:
                found.append(f"Series {number} was not used: {why}.")
    return found


def _is_split_by_image(series: Series, study: Study) -> bool:
    """As a careless anonymiser leaves it."""
    name = (series.header.series_number, series.header.series_description)
    namesakes = [
        other for other in study.series if (other.header.series_number, other.header.series_description) == name
    ]
    return len(namesakes) > 2 and all(len(other.instances) == 1 for other in namesakes)


def _has_faulty_headers(series: Series) -> bool:
    """As against a series that is merely short, which is how every series looks while it arrives."""
    return any(image.header.unreadable for instance in series.instances for image in instance.slices)


def _fault(series: Series, roles: tuple[Role, ...], inputs: Inputs) -> str | None:
    """Why the series cannot serve in one of these roles, if it seems to have been meant for one."""
    if not series.stacks:
        header = series.instances[0].slices[0].header
        is_image = "MOSAIC" not in header.image_type and bool(header.image_type)
        return _why_no_stack(series) if is_image and role_of_image(header) in roles else None
    stacks = [stack for stack in series.stacks if inputs.candidates.roles[stack] in roles]
    rejections = (inputs.candidates.rejection(stack, inputs.t2) for stack in sorted(stacks, key=len, reverse=True))
    return next(filter(None, rejections), None)


def _why_no_stack(series: Series) -> str:
    header = series.instances[0].slices[0].header
    if header.unreadable:
        return why_unreadable(header)
    if header.is_colour:
        return "its images are in colour"
    return "mosaics are not read" if "MOSAIC" in header.image_type else "it holds no slices with a position"


def _label(series: Series, main: Stack, role: Role) -> str:
    b_values = dict.fromkeys(f"{stack.b_value:.0f}" for stack in series.stacks if stack.b_value is not None)
    if role is Role.DIFFUSION and b_values:
        return f"{role} b={'/'.join(b_values)}"
    return "3D T2" if role is Role.T2 and not is_axial(main) else str(role)


def _use(name: str, stack: Stack) -> str:
    b_value = "unknown" if stack.b_value is None else f"{stack.b_value:.0f}"
    return {
        "t2": "the T2: the latest complete one, small fields of view without fat suppression first",
        "adc": "the ADC: the latest complete one, those acquired with a high-b image first",
        "high_b": f"the high-b image (b={b_value}): nearest to {TARGET_B:.0f}, those acquired with the ADC first",
        "extrapolate": f"b={b_value} gives a computed high-b image, as the scanner sent none",
        "b_reference": "its signal gives the high-b image's b-value, which no header states",
    }.get(name, "an ADC map is fitted from it, as the scanner sent none")


def _why_not(series: Series, stack: Stack, inputs: Inputs) -> str:
    name = _INPUT_OF_ROLE.get(inputs.candidates.roles[stack])
    if name is None:
        return "only axial T2, ADC and diffusion images are used"
    rejection = inputs.candidates.rejection(stack, inputs.t2)
    if rejection:
        return rejection
    winner = inputs.by_name.get(name)
    if name == "high_b":
        stack = max(series.stacks, key=lambda stack: stack.b_value or 0)
    if winner is None or (name == "high_b" and (stack.b_value or 0) < HIGH_B):
        return f"it states no b-value of {HIGH_B:.0f} or more"
    winning = f"series {winner.header.series_number}"
    preference = inputs.ranking.lost_by.get(stack)
    if preference:
        return f"{winning} ranks higher as {_INPUT_WORDS[name]}: it {preference.why}"
    why = "is a later repeat" if order(winner.header) > order(stack.header) else "ranks higher"
    return f"{winning} {why} as {_INPUT_WORDS[name]}"
