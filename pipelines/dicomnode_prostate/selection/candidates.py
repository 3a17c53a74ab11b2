"""The stacks of a study that could be an input, and why any of them cannot."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from dicomnode.imaging import likeness
from dicomnode.imaging.stack import REPEATED, Stack
from dicomnode.imaging.study import Study
from dicomnode_prostate.selection.roles import Role, roles_of, rule_for
from dicomnode_prostate.settings import SeriesRule

INPUT_ROLES = (Role.T2, Role.ADC, Role.DIFFUSION)

_MIN_SLICES = 8
# A repeat that is much shorter than the others was cut off, or is still arriving.
_MIN_SHARE_OF_LONGEST = 0.75
_SAME_REPETITION_SHARE = 0.03


class Candidates:
    """Every stack of a study with its role. Only those that could be an input are looked at more closely."""

    def __init__(self, study: Study, rules: Sequence[SeriesRule]) -> None:
        self._rules = rules
        self.roles = {stack: role for series in study.series for stack, role in roles_of(series, rules).items()}
        self._stacks = [stack for stack, role in self.roles.items() if role in INPUT_ROLES]
        self._protocols: dict[Stack, Stack] = {}
        firsts: list[Stack] = []
        for stack in self._stacks:
            first = next((first for first in firsts if _same_protocol(first, stack)), stack)
            self._protocols[stack] = first
            if first is stack:
                firsts.append(stack)
        self._longest: dict[tuple[Role, Stack], int] = defaultdict(int)
        for stack in self._stacks:
            kind = (self.roles[stack], self.protocol(stack))
            if not stack.fault:
                self._longest[kind] = max(self._longest[kind], len(stack))

    def protocol(self, stack: Stack) -> Stack:
        """The first stack with the same matrix and timing. It is the same for one acquisition and its repeats."""
        return self._protocols[stack]

    def is_named_by_rule(self, stack: Stack) -> bool:
        """Whether one of the site's rules gave the stack its role."""
        return rule_for(stack.header, self._rules) is not None

    def usable(self, role: Role, t2: Stack | None) -> list[Stack]:
        """The stacks of a role that can be analysed beside a T2."""
        return [stack for stack in self._stacks if self.roles[stack] is role and not self.rejection(stack, t2)]

    def rejection(self, stack: Stack, t2: Stack | None) -> str | None:
        """Why a stack cannot be analysed beside a T2, if it cannot."""
        role = self.roles[stack]
        if stack.fault:
            return stack.fault
        if stack.repeats > 1 and role is not Role.DIFFUSION:
            return REPEATED
        if len(stack) < _MIN_SLICES:
            return f"it has only {len(stack)} slices"
        longest = self._longest[role, self.protocol(stack)]
        if len(stack) < _MIN_SHARE_OF_LONGEST * longest:
            return f"it has only {len(stack)} slices where a like series has {longest}"
        other_pass = self._other_pass(stack)
        if other_pass:
            return f"every second slice is in series {other_pass.header.series_number}"
        # Positions in another frame of reference say nothing about where the T2's voxels are.
        if role is not Role.T2 and t2 and self._in_other_frames(stack, t2):
            return "its frame of reference is not the T2's"
        return None

    def _other_pass(self, stack: Stack) -> Stack | None:
        """Some exports make a series of each interleaved pass. Either alone has twice the step that it states."""
        step_mm = stack.grid.spacing_mm[0]
        if not likeness.is_near(stack.header.slice_step_mm, step_mm / 2, 0.02):
            return None
        for other in self._stacks:
            offset = np.dot(np.subtract(other.plane.position_lps_mm, stack.plane.position_lps_mm), stack.normal)
            if self.protocol(other) is self.protocol(stack) and abs(abs(offset) / step_mm - 0.5) < 0.1:
                return other
        return None

    def _in_other_frames(self, stack: Stack, t2: Stack) -> bool:
        if stack.frame_of_reference_uid == t2.frame_of_reference_uid:
            return False
        return stack.has_frame_of_reference and t2.has_frame_of_reference and not self._frames_were_made_up

    @cached_property
    def _frames_were_made_up(self) -> bool:
        """An anonymiser was at work if no two series share a frame, not even a map and the images it was made from."""
        series_by_frame = defaultdict(set)
        for stack in self.roles:
            series_by_frame[stack.frame_of_reference_uid].add(stack.header.series_uid)
        if any(len(series_uids) > 1 for series_uids in series_by_frame.values()):
            return False
        diffusion = [stack for stack in self._stacks if self.roles[stack] is not Role.T2 and not stack.fault]
        return any(
            first.header.series_uid != second.header.series_uid and _same_place(first, second)
            for first, second in combinations(diffusion, 2)
        )


def _same_protocol(first: Stack, second: Stack) -> bool:
    repetition_times = (first.header.repetition_time_ms, second.header.repetition_time_ms)
    return (
        likeness.same_size(first.plane, second.plane)
        and likeness.same_echo_time(first.header, second.header)
        and likeness.is_near(*repetition_times, _SAME_REPETITION_SHARE)
    )


def _same_place(first: Stack, second: Stack) -> bool:
    apart_mm = np.linalg.norm(first.grid.origin_lps_mm - second.grid.origin_lps_mm)
    return first.grid.shape == second.grid.shape and bool(apart_mm < likeness.SAME_POSITION_MM)
