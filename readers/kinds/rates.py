"""Fields at different rates, such as a waveform under its spectrogram. A rate is a field's rows for each frame."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from numbers import Rational, Real
from typing import Any

from ...format import UsageError
from ..options import known

_MOST_DENOMINATOR = 10**6  # for a float, so that 1 / 3 is a third
_SLACK = 2  # frames, or rows of a field that is coarser, by which feature extractors disagree


class Rates:
    """Crops begin every `step` frames: where a row of every field does. Lengths may differ by `slack` frames."""

    def __init__(self, given: Any, fields: Sequence[str], length: int) -> None:
        if given is not None and not isinstance(given, Mapping):
            raise UsageError(f'rates= gives the rows for each frame by field, such as {{"wav": 256}}, not {given!r}.')
        known("rates", given or {}, fields)
        rates = {name: _fraction(name, (given or {}).get(name, 1)) for name in fields}
        self._ratios = {name: rate.as_integer_ratio() for name, rate in rates.items()}
        self.step = math.lcm(*(rate.denominator for rate in rates.values()))
        self.slack = 0 if given is None else math.ceil(_SLACK / min(Fraction(1), *rates.values()))
        for name, rate in rates.items():
            if length % rate.denominator:
                raise UsageError(
                    f"{length:,} frames would be {float(length * rate):,.6g} rows of {name!r}. "
                    f"With these rates, the length must be a multiple of {self.step:,}."
                )

    def rows(self, field: str, frames: Any) -> Any:
        """The whole rows of a field under some frames."""
        times, per = self._ratios[field]
        return frames if times == per else frames * times // per

    def frames(self, field: str, rows: Any) -> Any:
        """The whole frames over some rows of a field."""
        times, per = self._ratios[field]
        return rows if times == per else rows * per // times


def _fraction(field: str, rate: Any) -> Fraction:
    if isinstance(rate, bool) or not isinstance(rate, Real) or not 1 / _MOST_DENOMINATOR <= float(rate) < 2**31:
        raise UsageError(f"The rate of {field!r} is its rows for each frame, a number above 0, not {rate!r}.")
    if isinstance(rate, Rational):
        return Fraction(int(rate.numerator), int(rate.denominator))
    return Fraction(float(rate)).limit_denominator(_MOST_DENOMINATOR)
