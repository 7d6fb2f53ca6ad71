"""Log messages, progress bars and score formatting for standard error."""

import logging
import sys
import time

from tqdm import tqdm

_LINE_INTERVAL_SECONDS = 10


class ConsoleHandler(logging.Handler):
    """A logging handler that prints messages above the progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


class ProgressBar:
    """A tqdm bar on a terminal, or one line every 10 seconds in a file or pipe."""

    def __init__(self, total: int, initial: int, unit: str) -> None:
        self._total, self._unit = total, unit
        self._postfix = ""
        self._initial_count = self._printed_count = initial
        self._start_time = self._printed_time = time.monotonic()
        self._bar = None
        if sys.stderr.isatty():
            layout = "{percentage:3.0f}% {bar} {n:,}/{total:,}{unit}, {rate_noinv_fmt}{postfix}, "
            self._bar = tqdm(
                total=max(total, initial),
                initial=initial,
                unit=f" {unit}",
                unit_scale=True,
                bar_format=layout + "{remaining} left",
                dynamic_ncols=True,
                mininterval=0.5,
                smoothing=0.05,
                leave=False,
            )

    def set_postfix(self, postfix: str) -> None:
        """Sets the text that follows the rate."""
        self._postfix = postfix
        if self._bar is not None:
            self._bar.set_postfix_str(postfix, refresh=False)

    def set_count(self, count: int) -> None:
        """Sets the number of completed units."""
        count = min(count, self._total)
        if self._bar is not None:
            self._bar.update(count - self._bar.n)
            return
        now = time.monotonic()
        if now - self._printed_time >= _LINE_INTERVAL_SECONDS and count > self._printed_count:
            # The mean rate since the start, because one evaluation can take a whole interval.
            rate = (count - self._initial_count) / (now - self._start_time)
            remaining = tqdm.format_interval((self._total - count) / rate)
            summary = f"{count:,}/{self._total:,} {self._unit}, {rate:,.0f} {self._unit}/s"
            fields = filter(None, [summary, self._postfix, f"{remaining} left"])
            print(", ".join(fields), file=sys.stderr)
            self._printed_count, self._printed_time = count, now

    def close(self) -> None:
        """Removes the bar from the terminal."""
        if self._bar is not None:
            self._bar.close()


def format_score(
    mean: float, stderr: float | None, episode_count: int, truncated_count: int, limits: str
) -> str:
    """Returns text such as `0.94 +- 0.02 over 30 episodes (20 reached max_episode_steps=500)`.

    `limits` names the limits at which the `truncated_count` episodes ended.
    """
    error = "" if stderr is None else f" +- {stderr:.2f}"
    truncation = f" ({truncated_count} reached {limits})" if truncated_count else ""
    plural = "s" if episode_count > 1 else ""
    return f"{mean:.2f}{error} over {episode_count} episode{plural}{truncation}"
