"""Timing a program against its replay, so that `auto` keeps the faster."""

from dataclasses import dataclass

# A program that loses by less than this is kept, since timings are noisy and it can overlap Python.
_TOLERANCE, _TOLERANCE_SECONDS = 1.15, 300e-6
# Its first run also faults its memory in, so only a far larger loss is believed at once.
_ROUT, _ROUT_SECONDS = 8, 50e-3
_LOSSES_TO_RETIRE = 3
# Larger sizes may change the winner.
_GROWTH_TO_RACE_AGAIN = 4


@dataclass
class Standing:
    """How a program has done against its replay."""

    # The longest run that it has taken, at the time when it last won.
    proven_seconds: float = 0.0
    longest_seconds: float = 0.0
    losses: int = 0
    was_routed: bool = False

    @property
    def is_retired(self) -> bool:
        return self.losses >= _LOSSES_TO_RETIRE

    @property
    def needs_race(self) -> bool:
        limit = _GROWTH_TO_RACE_AGAIN * self.proven_seconds + _ROUT_SECONDS
        return not self.proven_seconds or bool(self.losses) or self.longest_seconds > limit

    def reopen(self) -> None:
        """In a new process a narrow loser races once more, since its machine may have been busy."""
        if self.is_retired and not self.was_routed:
            self.losses = _LOSSES_TO_RETIRE - 1

    def note_run(self, seconds: float) -> None:
        if seconds > self.longest_seconds:
            self.longest_seconds = seconds

    def note_race(self, program_seconds: float, replay_seconds: float) -> None:
        if program_seconds > _ROUT * replay_seconds + _ROUT_SECONDS:
            self.losses, self.was_routed = _LOSSES_TO_RETIRE, True
        elif program_seconds > _TOLERANCE * replay_seconds + _TOLERANCE_SECONDS:
            self.losses += 1
        else:
            self.losses, self.proven_seconds = 0, max(self.longest_seconds, program_seconds)
