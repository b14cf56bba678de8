"""A sweep's progress on stderr: one line rewritten on a terminal, a line now and then in a log."""

import sys
import time
from datetime import timedelta

TERMINAL_SECONDS = 0.2
LOG_SECONDS = 15.0


class Progress:
    """Counts realisations over all grid points. Its clock starts once the kernel has compiled."""

    def __init__(self, name: str, total: int, shown: bool) -> None:
        self._name, self._total, self._shown = name, total, shown
        self._rewrites = shown and sys.stderr.isatty()
        self._open_width = 0
        self.start(0)

    def start(self, done: int) -> None:
        self._done_at_start = done
        self._started = self._printed = time.perf_counter()

    def say(self, message: str) -> None:
        if self._shown:
            print(f"{self._name}: {message}", file=sys.stderr, flush=True)

    def update(self, done: int) -> None:
        now = time.perf_counter()
        pause = TERMINAL_SECONDS if self._rewrites else LOG_SECONDS
        if done < self._total and now - self._printed < pause:
            return
        self._printed = now
        rate = (done - self._done_at_start) / (now - self._started)
        left = timedelta(seconds=round((self._total - done) / rate))
        message = (
            f"{100 * done // self._total}% of {self._total:,} realisations, "
            f"{rate:,.{1 if rate >= 1 else 3}f} a second, {left} left"
        )
        if self._rewrites:
            line = f"{self._name}: {message}".ljust(self._open_width)
            self._open_width = len(line)
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
        else:
            self.say(message)

    def close(self) -> None:
        if self._open_width:
            print(file=sys.stderr)
