"""Settings for alignment."""

from dataclasses import dataclass

from delemera.config.section import Section, setting


@dataclass(frozen=True)
class AlignSettings(Section):
    max_shift: float = setting(20.0, "The largest dx or dy, in metres", gt=0, le=200)
