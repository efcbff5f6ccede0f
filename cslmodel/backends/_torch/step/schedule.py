"""How the rates change over a run, whether or not its length is known."""

import math
from dataclasses import dataclass

DUAL_RATE = 0.03  # in a multiplier's logarithm: 250 steps of one sign take it from 0 to its natural size
USUAL_STEPS = 2560  # 20 epochs of Adult, the run that the rates are set for
WIDEST = 0.4  # a surrogate's first width, at which most rows still have a slope
_NARROWING, _OPEN_NARROWING = 0.125, 0.25  # its last width over its first, with and without a falling rate
_LEAST_DUAL, _MOST_DUAL = 0.1, 4  # times the usual gain: the multipliers must neither stop nor ring
_OPEN_DECAY = 200  # steps after which the gain falls as 1 / sqrt(steps), in a run of unknown length
_MATURE = 1000  # steps after which a run of unknown length is taken to have settled
_EAGER = 64  # steps in which the model changes too quickly for the multipliers to wait
_CALIBRATIONS = (0, 32, 64, 128, 256, 512)  # ever rarer, as the model changes ever more slowly
_RETRIES = (1, 2, 4, 8, 16)  # a GradScaler skips a few first steps, while it finds its scale


@dataclass(frozen=True)
class Schedule:
    """The rates and widths of a run, as functions of the number of steps already made.

    Attributes:
        steps: The length of the run, or None in the user's own loop.
        dual_lr: The user's gain for the multipliers, or None for ours.
        span: How many steps the multipliers answer at once, after the first few. It divides 32.
        first_width: Where `width` starts.
    """

    steps: int | None = None
    dual_lr: float | None = None
    span: int = 1
    first_width: float = WIDEST

    def primal(self, done: int) -> float:
        """The factor on the learning rate."""
        return (1 + math.cos(math.pi * done / self.steps)) / 2 if self.steps else 1.0

    def dual(self, done: int) -> float:
        """The gain on a constraint's summed error. It falls, to average out noise, but never to 0."""
        if self.steps is None:
            return (self.dual_lr or 2 * DUAL_RATE) * max(_LEAST_DUAL, (1 + done / _OPEN_DECAY) ** -0.5)
        # A multiplier has the same distance to go in a short run as in a long one.
        speedup = min(max(math.sqrt(USUAL_STEPS / self.steps), 1), _MOST_DUAL)
        return (self.dual_lr or speedup * DUAL_RATE) * min(max(2 * (1 - done / self.steps), _LEAST_DUAL), 1)

    def answers(self, done: int) -> bool:
        """Whether the multipliers move after this step."""
        return done < _EAGER or (done + 1) % self.span == 0 or done + 1 == self.steps

    def maturity(self, done: int) -> float:
        """How far surrogates have sharpened and penalties stiffened: from 0 to 1 over the first half."""
        return min(1.0, done / (self.steps / 2 if self.steps else _MATURE))

    def width(self, done: int) -> float:
        """A surrogate's width, as a share of the root mean square of its event's margin.

        A narrow one disturbs fewer rows, but is noisier, which only a falling learning rate makes up for.
        """
        return self.first_width * (_NARROWING if self.steps else _OPEN_NARROWING) ** self.maturity(done)

    def memory(self, done: int) -> float:
        """This step's weight in the reported multipliers, which average about the last quarter of the run."""
        return 1 / max(1, done + 1 - 0.75 * self.steps if self.steps else done / 8)

    def retries(self, done: int) -> bool:
        """Whether to make the first calibration again, in case every earlier one went with a skipped step."""
        return self.steps is None and done in _RETRIES

    def calibrates(self, done: int) -> bool:
        """Whether to measure the multipliers' natural sizes, which can change a millionfold early on."""
        return self.retries(done) or (done in _CALIBRATIONS and done <= (self.steps or _MATURE) / 5)
