"""Timing a program against its replay, so that `auto` keeps the faster."""

from dataclasses import dataclass

# A program that is slower by less than this is kept, since timings are noisy and it can run
# concurrently with Python.
_TOLERANCE, _TOLERANCE_SECONDS = 1.15, 300e-6
# A first run also pays for page faults, so one race retires a program only if it is slower by this
# factor and margin.
_FAR_SLOWER, _FAR_SLOWER_SECONDS = 8, 50e-3
_LOSSES_TO_RETIRE = 3
# Larger sizes may change the winner.
_GROWTH_TO_RACE_AGAIN = 4


@dataclass
class Standing:
    """A program's record in races, each of which times it against a replay."""

    # Its longest run time as of the last race that it won.
    proven_seconds: float = 0.0
    longest_seconds: float = 0.0
    losses: int = 0
    was_far_slower: bool = False

    @property
    def is_retired(self) -> bool:
        return self.losses >= _LOSSES_TO_RETIRE

    @property
    def needs_race(self) -> bool:
        limit = _GROWTH_TO_RACE_AGAIN * self.proven_seconds + _FAR_SLOWER_SECONDS
        return not self.proven_seconds or bool(self.losses) or self.longest_seconds > limit

    def reopen(self) -> None:
        """In a new process, retries a program that lost narrowly, maybe to a busy machine."""
        if self.is_retired and not self.was_far_slower:
            self.losses = _LOSSES_TO_RETIRE - 1

    def note_run(self, seconds: float) -> None:
        if seconds > self.longest_seconds:
            self.longest_seconds = seconds

    def note_race(self, program_seconds: float, replay_seconds: float) -> None:
        if program_seconds > _FAR_SLOWER * replay_seconds + _FAR_SLOWER_SECONDS:
            self.losses, self.was_far_slower = _LOSSES_TO_RETIRE, True
        elif program_seconds > _TOLERANCE * replay_seconds + _TOLERANCE_SECONDS:
            self.losses += 1
        else:
            self.losses, self.proven_seconds = 0, max(self.longest_seconds, program_seconds)
