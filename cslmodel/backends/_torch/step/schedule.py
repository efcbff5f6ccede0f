"""How the rates change over a run, whether or not its length is known."""

import math
from dataclasses import dataclass, replace

DUAL_RATE = 0.03  # in a multiplier's logarithm: 250 steps of one sign take it from 0 to its natural size
USUAL_STEPS = 2560  # 20 epochs of Adult, the run that the rates are set for
WIDEST = 0.4  # a surrogate's first width, at which most rows still have a slope
_NARROWING, _OPEN_NARROWING = 0.125, 0.25  # its last width over its first, with and without a falling rate
_LEAST_DUAL, _MOST_DUAL = 0.1, 4  # times the usual gain: the multipliers must neither stop nor ring
_HORIZON = 4  # a run that may be cut short is taken to last this many times its steps so far
_RESTART = 8  # steps of warm-up in a later stage, while Adam measures the gradients again
_OPEN_DECAY = 200  # steps after which the gain falls as 1 / sqrt(steps), in a run of unknown length
LONGEST_SPAN = (
    8  # a dual step costs as much as a small network's own, and noise is smoothed over ten steps anyway
)
_DUAL_STEPS = 320  # the fewest in a run, where one dual step answers several primal ones
_MATURE = 1000  # steps after which a run of unknown length is taken to have settled
_EAGER = 64  # steps in which the model changes too quickly for the multipliers to wait
_CALIBRATIONS = (0, 32, 64, 128, 256, 512)  # ever rarer, as the model changes ever more slowly
_RETRIES = (1, 2, 4, 8, 16)  # a GradScaler skips a few first steps, while it finds its scale


@dataclass(frozen=True)
class Schedule:
    """The rates and widths of a run, as functions of the number of steps already made.

    Attributes:
        steps: Where the run ends, or None in the user's own loop.
        dual_lr: The user's gain for the multipliers, or None for ours.
        noisy: Whether the multipliers may answer several steps at once.
        first_width: Where `width` starts.
        warm_up: The steps over which the learning rate rises at first.
        tentative: Whether the run may be cut short at any time.
        start: Where this stage of the run begins. The rates fall from there, from `rate` times the usual one.
        first_maturity: How far the earlier stages had come.
    """

    steps: int | None = None
    dual_lr: float | None = None
    noisy: bool = False
    first_width: float = WIDEST
    warm_up: int = 0
    tentative: bool = False
    start: int = 0
    rate: float = 1.0
    first_maturity: float = 0.0

    @property
    def length(self) -> int:
        """The steps of this stage; 0 if nobody knows."""
        return self.steps - self.start if self.steps else 0

    def span(self, done: int) -> int:
        """How many steps the multipliers answer at once, after the first few. It divides `LONGEST_SPAN`."""
        most = min(self._expected_length(done) // _DUAL_STEPS, LONGEST_SPAN) if self.noisy else 1
        return 1 << max(most.bit_length() - 1, 0)

    def stage(self, start: int, length: int, rate: float, maturity: float) -> "Schedule":
        """The schedule of a later stage, in which the optimizer and the multipliers forget what they have measured."""
        warm_up = max(self.warm_up, _RESTART)
        return replace(
            self, steps=start + length, warm_up=warm_up, start=start, rate=rate, first_maturity=maturity
        )

    def primal(self, done: int) -> float:
        """The factor on the learning rate."""
        rate = self.rate * min(1, (done - self.start + 1) / (self.warm_up + 1))
        return rate * (1 + math.cos(math.pi * self._progress(done))) / 2

    def dual(self, done: int) -> float:
        """The gain on a constraint's summed error. It falls, to average out noise, but never to 0."""
        if self.steps is None:
            return (self.dual_lr or 2 * DUAL_RATE) * max(_LEAST_DUAL, (1 + done / _OPEN_DECAY) ** -0.5)
        # A multiplier has the same distance to go in a short run as in a long one, and none in a later stage.
        shortness = 1 if self.start else USUAL_STEPS / self._expected_length(done)
        speedup = min(max(math.sqrt(shortness), 1), _MOST_DUAL)
        return (self.dual_lr or speedup * DUAL_RATE) * min(
            max(2 * (1 - self._progress(done)), _LEAST_DUAL), 1
        )

    def answers(self, done: int) -> bool:
        """Whether the multipliers move after this step."""
        return done < _EAGER or (done + 1) % self.span(done) == 0 or done + 1 == self.steps

    def maturity(self, done: int) -> float:
        """How far surrogates have sharpened and penalties stiffened: from 0 to 1 over the first half."""
        share = 2 * self._progress(done) if self.steps else done / _MATURE
        return min(1.0, self.first_maturity + share)

    def width(self, done: int) -> float:
        """A surrogate's width, as a share of the root mean square of its event's margin.

        A narrow one disturbs fewer rows, but is noisier, which only a falling learning rate makes up for.
        """
        return self.first_width * (_NARROWING if self.steps else _OPEN_NARROWING) ** self.maturity(done)

    def memory(self, done: int) -> float:
        """This step's weight in the reported multipliers, which average about the last quarter of the run."""
        return 1 / max(1, done + 1 - self.start - 0.75 * self.length if self.steps else done / 8)

    def retries(self, done: int) -> bool:
        """Whether to make the first calibration again, in case every earlier one went with a skipped step."""
        return self.steps is None and done in _RETRIES

    def calibrates(self, done: int) -> bool:
        """Whether to measure the multipliers' natural sizes, which can change a millionfold early on."""
        return self.retries(done) or (done in _CALIBRATIONS and done <= (self.steps or _MATURE) / 5)

    def _progress(self, done: int) -> float:
        return (done - self.start) / self.length if self.steps else 0.0

    def _expected_length(self, done: int) -> int:
        return min(self.length, _HORIZON * (done + 1)) if self.tentative else self.length
