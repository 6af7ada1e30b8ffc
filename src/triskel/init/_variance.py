"""How the variance of a random initializer depends on the layer's size."""

from dataclasses import dataclass
from typing import Any, ClassVar

from triskel.errors import ArgumentError
from triskel.init import _checks

_FANS_USED = {"FanIn": ("fan_in",), "FanOut": ("fan_out",), "FanAvg": ("fan_in", "fan_out")}


@dataclass(frozen=True, repr=False)
class VarianceScale:
    """The variance v, before any gain. Use one of these four, not the constructor.

    - `VarianceScale.FanIn`: 1 / fan_in, which keeps activations level (LeCun).
    - `VarianceScale.FanOut`: 1 / fan_out, which keeps gradients level.
    - `VarianceScale.FanAvg`: 2 / (fan_in + fan_out), between the two (Glorot).
    - `VarianceScale.Constant(v)`: v, whatever the shape.
    """

    _rule: Any  # A key of _FANS_USED, or the variance itself.

    FanIn: ClassVar["VarianceScale"]
    FanOut: ClassVar["VarianceScale"]
    FanAvg: ClassVar["VarianceScale"]

    def __post_init__(self) -> None:
        if not isinstance(self._rule, str):
            object.__setattr__(self, "_rule", _checks.non_negative("variance", self._rule))
        elif self._rule not in _FANS_USED:
            raise ArgumentError(
                f"scale must be {', '.join(_FANS_USED)} or a constant variance; got {self._rule!r}"
            )

    @classmethod
    def Constant(cls, variance: Any) -> "VarianceScale":
        """A fixed variance (not a standard deviation)."""
        return cls(_checks.non_negative("variance", variance))

    @classmethod
    def default(cls) -> "VarianceScale":
        """`FanIn`."""
        return cls.FanIn

    def _variance(self, **fans: int) -> Any:
        if not isinstance(self._rule, str):
            return self._rule
        used = _FANS_USED[self._rule]
        for name in used:
            if fans[name] == 0:
                raise ArgumentError(
                    f"{name} is 0 for this shape, and {self!r} needs at least 1; "
                    f"set {name}, or use VarianceScale.Constant"
                )
        return len(used) / sum(fans[name] for name in used)

    def __repr__(self) -> str:
        name = self._rule if isinstance(self._rule, str) else f"Constant({self._rule!r})"
        return f"VarianceScale.{name}"


VarianceScale.FanIn = VarianceScale("FanIn")
VarianceScale.FanOut = VarianceScale("FanOut")
VarianceScale.FanAvg = VarianceScale("FanAvg")
