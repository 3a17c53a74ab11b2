"""Picks the axial T2, the ADC and the high-b image, or the images from which one of those can be derived."""

import math
from collections import defaultdict

from dicomnode.imaging.stack import Stack
from dicomnode.imaging.study import order
from dicomnode_prostate.selection.candidates import Candidates
from dicomnode_prostate.selection.preferences import BETTER_T2, BETTER_TWIN, Preference, Ranking
from dicomnode_prostate.selection.roles import Role, is_calculated

TARGET_B = 1400.0
"""The b-value at which the models read diffusion."""
HIGH_B = 1000.0
MIN_B_TO_EXTRAPOLATE = 500.0
FIT_PREFIX = "fit_"

# PI-RADS fits the ADC up to a b-value in this range.
_FITTING_B = (600.0, HIGH_B)
_SAME_PIXEL_SHARE = 0.045


class Inputs:
    """The chosen stacks.

    They are named `t2`, `adc` and `high_b`, or `fit_<b>` and `extrapolate` where one of those has to be derived.
    Where the high-b image states no b-value, `b_reference` is a weighted image that tells it.
    """

    def __init__(self, candidates: Candidates) -> None:
        self.candidates = candidates
        self.ranking = Ranking()
        self._by_rule = Preference(candidates.is_named_by_rule, "is named by a rule of this site")
        self.t2 = self.ranking.best(candidates.usable(Role.T2, None), (self._by_rule, *BETTER_T2))
        self.weighted = candidates.usable(Role.DIFFUSION, self.t2)
        self._stated = [stack for stack in self.weighted if stack.b_value is not None]
        self._unstated = [stack for stack in self.weighted if stack.b_value is None and self._can_tell_b(stack)]
        self._high = [stack for stack in self._stated if _b_value(stack) >= HIGH_B]
        self._high += [stack for stack in self._unstated if is_calculated(stack.header)]

        adc = self._adc()
        high_b = self._high_b(beside=next(iter(adc.values()), None))
        self.by_name = ({"t2": self.t2} if self.t2 else {}) | adc | high_b

    @property
    def has_adc(self) -> bool:
        """As the scanner made it, or to be fitted."""
        return any(name == "adc" or name.startswith(FIT_PREFIX) for name in self.by_name)

    @property
    def has_high_b(self) -> bool:
        """As the scanner made it, or to be computed."""
        return "high_b" in self.by_name or "extrapolate" in self.by_name

    def _can_tell_b(self, stack: Stack) -> bool:
        """Without a b-value, an image is of use only if its b can be worked out, or if the scanner calculated it."""
        return bool(self._stated) or stack.repeats > 1 or is_calculated(stack.header)

    def _adc(self) -> dict[str, Stack]:
        protocol = self.candidates.protocol
        with_high_b = set(map(protocol, self._high or self._unstated))
        with_fitting_b = {
            protocol(stack) for stack in self._stated if _FITTING_B[0] <= _b_value(stack) <= _FITTING_B[1]
        }
        preferences = (
            self._by_rule,
            Preference(lambda stack: protocol(stack) in with_high_b, "was acquired with a high-b image"),
            Preference(lambda stack: protocol(stack) in with_fitting_b, "was acquired with a b-value of 600 to 1000"),
            # A map that is also typed as a trace was made afterwards, from any b-values.
            Preference(lambda stack: "TRACEW" not in stack.header.image_type, "was made with its acquisition"),
            Preference(lambda stack: -math.log(stack.plane.pixel_spacing_mm[0]), "has finer pixels", _SAME_PIXEL_SHARE),
            *BETTER_TWIN,
        )
        adc = self.ranking.best(self.candidates.usable(Role.ADC, self.t2), preferences)
        if adc:
            return {"adc": adc}
        return {f"{FIT_PREFIX}{stack.b_value:.0f}": stack for stack in self._stacks_to_fit()}

    def _stacks_to_fit(self) -> list[Stack]:
        """The b-values of the best acquisition that spans enough of them, from one series or from one series each."""
        acquired = [stack for stack in self._stated if not is_calculated(stack.header)]
        acquired.sort(key=lambda stack: ([preference.score(stack) for preference in BETTER_TWIN], order(stack.header)))
        by_series: dict[str, dict[float, Stack]] = defaultdict(dict)
        by_protocol: dict[Stack, dict[float, Stack]] = defaultdict(dict)
        for stack in acquired:
            by_series[stack.header.series_uid][_b_value(stack)] = stack
            by_protocol[self.candidates.protocol(stack)][_b_value(stack)] = stack
        # Above b=1000 the decay is no longer one exponential, so those images serve only if they must.
        for highest in (HIGH_B, math.inf):
            for by_b_value in (*reversed(by_series.values()), *reversed(by_protocol.values())):
                b_values = sorted(b_value for b_value in by_b_value if b_value <= highest)
                if b_values and b_values[-1] - b_values[0] >= MIN_B_TO_EXTRAPOLATE:
                    return [by_b_value[b_value] for b_value in b_values]
        return []

    def _high_b(self, beside: Stack | None) -> dict[str, Stack]:
        protocol = self.candidates.protocol
        adc_protocol = protocol(beside) if beside else None
        preferences = (
            self._by_rule,
            Preference(lambda stack: protocol(stack) is adc_protocol, "was acquired with the ADC"),
            Preference(lambda stack: -abs(_b_value(stack) - TARGET_B), f"has a b-value nearer to {TARGET_B:.0f}"),
            *BETTER_TWIN,
        )
        lower = [stack for stack in self._stated if _b_value(stack) >= MIN_B_TO_EXTRAPOLATE]
        if lower and not self._high:
            source = self.ranking.best(lower, preferences)
            return {"extrapolate": source} if source else {}
        high_b = self.ranking.best(self._high or self._unstated, preferences)
        if high_b is None:
            return {}
        if high_b.b_value is not None or high_b.repeats > 1:
            return {"high_b": high_b}
        alike = [stack for stack in self.weighted if protocol(stack) is protocol(high_b)]
        telling = [stack for stack in alike if stack.b_value is not None or stack.repeats > 1]
        reference = Ranking().best(telling, preferences)
        if reference:
            return {"high_b": high_b, "b_reference": reference}
        return {"high_b": high_b} if is_calculated(high_b.header) else {}


def _b_value(stack: Stack) -> float:
    return stack.b_value or 0.0
