"""Picks the axial T2, the ADC and the high-b image from a whole study."""

from collections import defaultdict
from functools import cached_property

from dicomnode.choice import Cause, Choice, Rating, Verdict
from dicomnode.imaging.stack import REPEATED, Stack
from dicomnode.imaging.study import Series, Study, order
from dicomnode_prostate.findings import SeriesUsed
from dicomnode_prostate.selection import study_text
from dicomnode_prostate.selection.roles import Role, is_calculated, is_fat_suppressed, roles_of, rule_for
from dicomnode_prostate.selection.technique import technique_notes
from dicomnode_prostate.settings import AnalysisSettings

TARGET_B = 1400.0
HIGH_B = 1000.0
_MIN_B_TO_EXTRAPOLATE = 500.0
_MIN_SLICES = 8
_WIDE_FIELD_MM = 280
# A repeat that is much shorter than the others was cut off, or is still arriving.
_MIN_SHARE_OF_LONGEST = 0.75

_INPUT_NAMES = {"t2": "the T2", "adc": "the ADC", "high_b": "the high-b image"}
_DEFAULTS = AnalysisSettings()


def choose(study: Study, settings: AnalysisSettings = _DEFAULTS) -> Choice:
    """Inputs are `t2`, `adc` and `high_b`, or `fit_<b>` and `extrapolate` where one of those has to be derived.

    Where the high-b image states no b-value, `b_reference` is a weighted image that does.
    """
    if reason := study_text.why_not_prostate_mri(study):
        verdicts = {series.header.series_uid: Verdict("other", False, reason) for series in study.series}
        return Choice(Rating.NOT_MINE, reason, verdicts)

    chooser = _Chooser(study, settings)
    inputs, missing = chooser.inputs, chooser.missing()
    verdicts = {series.header.series_uid: chooser.verdict(series) for series in study.series}
    rating = (
        Rating.INSUFFICIENT if missing else Rating.COMPLETE if {"adc", "high_b"} <= inputs.keys() else Rating.USABLE
    )
    notes = technique_notes(inputs)
    if study_text.has_endorectal_coil(study, settings.endorectal_patterns):
        notes.append("An endorectal coil seems to have been used. The lesion models have never seen one.")
    cause = None
    if treatment := study_text.treatment(study, settings.treated_patterns):
        missing = [study_text.TREATED_REASON.format(treatment)]
        cause = Cause.ORGAN_REMOVED if treatment == study_text.NO_GLAND else Cause.UNSUITABLE
    return Choice(rating, "; ".join(missing) or None, verdicts, inputs, tuple(notes), cause)


def series_used(choice: Choice) -> SeriesUsed:
    return SeriesUsed(
        **{name: stack.header.series_uid for name, stack in choice.inputs.items() if name in _INPUT_NAMES}
    )


def _protocol(stack: Stack) -> tuple[object, ...]:
    """Equal for the images of one acquisition, and for its repeats."""
    plane, header = stack.plane, stack.header
    return (
        plane.rows,
        plane.columns,
        round(plane.pixel_spacing_mm[0], 2),
        header.echo_time_ms,
        header.repetition_time_ms,
    )


class _Chooser:
    def __init__(self, study: Study, settings: AnalysisSettings) -> None:
        self._rules = settings.series_rules
        self._roles = {stack: role for one in study.series for stack, role in roles_of(one, self._rules).items()}
        self._longest: dict[object, int] = defaultdict(int)
        for stack, role in self._roles.items():
            if not stack.fault:
                self._longest[role, _protocol(stack)] = max(self._longest[role, _protocol(stack)], len(stack))
        self._t2: Stack | None = None
        self._t2 = max(self._usable(Role.T2), key=self._t2_rank, default=None)

    def _rejection(self, stack: Stack) -> str | None:
        role = self._roles[stack]
        if stack.fault:
            return stack.fault
        if stack.repeats > 1 and role is not Role.DIFFUSION:
            return REPEATED
        if len(stack) < _MIN_SLICES:
            return f"it has only {len(stack)} slices"
        if len(stack) < _MIN_SHARE_OF_LONGEST * (longest := self._longest[role, _protocol(stack)]):
            return f"it has only {len(stack)} slices where a like series has {longest}"
        # Positions in another frame of reference say nothing about where the T2's voxels are.
        if (
            role is not Role.T2
            and self._t2
            and stack.header.frame_of_reference_uid != self._t2.header.frame_of_reference_uid
        ):
            return "its frame of reference is not the T2's"
        return None

    def _usable(self, role: Role) -> list[Stack]:
        return [stack for stack, own in self._roles.items() if own is role and not self._rejection(stack)]

    def _by_rule(self, stack: Stack) -> bool:
        return rule_for(stack.header, self._rules) is not None

    def _t2_rank(self, stack: Stack) -> tuple[object, ...]:
        slice_mm, row_mm, column_mm = stack.grid.spacing_mm
        small_field = min(stack.plane.rows * row_mm, stack.plane.columns * column_mm) < _WIDE_FIELD_MM
        usual_slices, original = 2 <= slice_mm <= 5, "DERIVED" not in stack.header.image_type
        return (
            self._by_rule(stack),
            not is_fat_suppressed(stack.header),
            small_field,
            usual_slices,
            original,
            order(stack.header),
        )

    @cached_property
    def inputs(self) -> dict[str, Stack]:
        weighted = self._usable(Role.DIFFUSION)
        known = [stack for stack in weighted if stack.header.b_value is not None]
        # Without a b-value, an image is of use only where its b can be worked out, or where the scanner calculated it.
        unknown = [
            one
            for one in weighted
            if one.header.b_value is None and (known or one.repeats > 1 or is_calculated(one.header))
        ]
        high = [stack for stack in known if (stack.header.b_value or 0) >= HIGH_B]
        calculated = [stack for stack in unknown if is_calculated(stack.header)]
        beside_high_b = {_protocol(stack) for stack in high + calculated or unknown}
        # PI-RADS fits the ADC up to b=800-1000. A map that is also typed as a trace was made afterwards, from any b.
        beside_fitting_b = {_protocol(stack) for stack in known if 600 <= (stack.header.b_value or 0) <= HIGH_B}

        def adc_rank(stack: Stack) -> tuple[object, ...]:
            company = _protocol(stack) in beside_high_b, _protocol(stack) in beside_fitting_b
            made_inline, pixel_mm = "TRACEW" not in stack.header.image_type, round(stack.plane.pixel_spacing_mm[0], 1)
            return self._by_rule(stack), company, made_inline, -pixel_mm, order(stack.header)

        adc = max(self._usable(Role.ADC), key=adc_rank, default=None)
        inputs = {"adc": adc} if adc else {f"fit_{one.header.b_value:.0f}": one for one in _stacks_to_fit(known)}
        anchor = _protocol(next(iter(inputs.values()))) if inputs else None

        def rank(stack: Stack) -> tuple[object, ...]:
            nearness = -abs(stack.header.b_value - TARGET_B) if stack.header.b_value is not None else -TARGET_B
            return self._by_rule(stack), _protocol(stack) == anchor, nearness, order(stack.header)

        lower = [stack for stack in known if (stack.header.b_value or 0) >= _MIN_B_TO_EXTRAPOLATE]
        if best := max(high + calculated, key=rank, default=None):
            inputs["high_b"] = best
        elif lower:
            inputs["extrapolate"] = max(lower, key=rank)
        elif best := max(unknown, key=rank, default=None):
            inputs["high_b"] = best
        if best and best.header.b_value is None and best.repeats == 1:
            alike = [one for one in weighted if _protocol(one) == _protocol(best) and (one in known or one.repeats > 1)]
            if alike:
                inputs["b_reference"] = max(alike, key=rank)
            elif best not in calculated:
                del inputs["high_b"]
        return ({"t2": self._t2} if self._t2 else {}) | inputs

    def missing(self) -> list[str]:
        def lacking(what: str, *roles: Role) -> str:
            for stack in reversed(self._roles):
                if self._roles[stack] in roles and (why := self._rejection(stack)):
                    return f"no usable {what} (series {stack.header.series_number}: {why})"
            return f"no {what}"

        has_adc = any(name == "adc" or name.startswith("fit_") for name in self.inputs)
        has_high_b = "high_b" in self.inputs or "extrapolate" in self.inputs
        missing = [] if self._t2 else [lacking("axial T2 series", Role.T2)]
        if not has_adc and not has_high_b and not self._usable(Role.DIFFUSION):
            return [*missing, lacking("diffusion series", Role.ADC, Role.DIFFUSION)]
        if not has_adc:
            missing.append(lacking("ADC map or diffusion series to fit one from", Role.ADC, Role.DIFFUSION))
        if not has_high_b:
            missing.append(lacking("diffusion image with a b-value of 500 or more", Role.DIFFUSION))
        return missing

    def verdict(self, series: Series) -> Verdict:
        if not series.stacks:
            mosaic = "MOSAIC" in series.header.image_type
            return Verdict(
                Role.OTHER, False, "mosaics are not read" if mosaic else "it holds no slices with a position"
            )
        used = {name: stack for name, stack in self.inputs.items() if stack in series.stacks}
        stack = next(iter(used.values()), max(series.stacks, key=len))
        role, rule = self._roles[stack], rule_for(series.header, self._rules)
        b_values = dict.fromkeys(f"{one.header.b_value:.0f}" for one in series.stacks if one.header.b_value is not None)
        label = f"{role} b={'/'.join(b_values)}" if role is Role.DIFFUSION and b_values else str(role)
        why = "; ".join(dict.fromkeys(map(_use, used, used.values()))) or self._why_not(series, stack)
        return Verdict(label, bool(used), why + (f" (site rule '{rule.description.pattern}')" if rule else ""))

    def _why_not(self, series: Series, stack: Stack) -> str:
        rival = {Role.T2: "t2", Role.ADC: "adc", Role.DIFFUSION: "high_b"}.get(self._roles[stack])
        if rival is None:
            return "only axial T2, ADC and diffusion images are used"
        if why := self._rejection(stack):
            return why
        winner = self.inputs.get(rival)
        if winner is None or (rival == "high_b" and all((one.header.b_value or 0) < HIGH_B for one in series.stacks)):
            return f"it states no b-value of {HIGH_B:.0f} or more"
        repeated = _protocol(stack) == _protocol(winner) and stack.header.b_value == winner.header.b_value
        why = "is a later repeat" if repeated and order(winner.header) > order(stack.header) else "ranks higher"
        return f"series {winner.header.series_number} {why} as {_INPUT_NAMES[rival]}"


def _stacks_to_fit(known: list[Stack]) -> list[Stack]:
    """The b-values of the latest acquisition that spans enough of them, from one series or from one series each."""
    by_series: dict[object, dict[float, Stack]] = defaultdict(dict)
    by_protocol: dict[object, dict[float, Stack]] = defaultdict(dict)
    for stack in sorted(known, key=lambda stack: order(stack.header)):
        if stack.header.b_value is not None and not is_calculated(stack.header):
            by_series[stack.header.series_uid][stack.header.b_value] = stack
            by_protocol[_protocol(stack)][stack.header.b_value] = stack
    # Above b=1000 the decay is no longer one exponential, so those images serve only if they must.
    for highest in (HIGH_B, float("inf")):
        for by_b in (*reversed(by_series.values()), *reversed(by_protocol.values())):
            b_values = sorted(b for b in by_b if b <= highest)
            if b_values and b_values[-1] - b_values[0] >= _MIN_B_TO_EXTRAPOLATE:
                return [by_b[b] for b in b_values]
    return []


def _use(name: str, stack: Stack) -> str:
    b_value = "unknown" if stack.header.b_value is None else f"{stack.header.b_value:.0f}"
    return {
        "t2": "the T2: the latest complete one, small fields of view without fat suppression first",
        "adc": "the ADC: the latest complete one, those acquired with a high-b image first",
        "high_b": f"the high-b image (b={b_value}): nearest to {TARGET_B:.0f}, those acquired with the ADC first",
        "extrapolate": f"b={b_value} gives a computed high-b image, as the scanner sent none",
        "b_reference": "its signal gives the high-b image's b-value, which no header states",
    }.get(name, "an ADC map is fitted from it, as the scanner sent none")
