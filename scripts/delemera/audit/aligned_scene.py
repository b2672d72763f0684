"""What the earlier stages recorded of a scene and its truth, as far as the audits need it."""

from dataclasses import dataclass
from typing import Self

from delemera.core.files import Record
from delemera.geodata.crs.reference import metres_in


@dataclass(frozen=True)
class Measured:
    value: float
    standard_error: float

    @classmethod
    def read(cls, record: Record, field: str) -> Self | None:
        value, error = record.get(field), record.get("uncertainty", {}).get(field)
        return None if value is None or error is None else cls(value, error)

    def errors_from(self, expected: float) -> float:
        return abs(self.value - expected) / max(self.standard_error, 1e-9)


@dataclass(frozen=True)
class Heights:
    """How a DSM or a truth was read. `role` starts the names of its columns in the table."""

    role: str
    metres_per_unit: float
    untagged_voids: int
    untagged_values: tuple[str, ...]

    @classmethod
    def read(cls, role: str, record: Record) -> Self:
        voids, values = record.get("untagged_voids", 0), tuple(record.get("untagged_values", ()))
        return cls(role, metres_in(record["z_unit"]) or 1.0, voids, values)


@dataclass(frozen=True)
class AlignedScene:
    """Lengths are metres, tilts metres a kilometre, and the rotation degrees anticlockwise."""

    id: str
    site: str
    trains: bool
    doubt: str
    dsm: Heights
    truth: Heights
    orthos: tuple[str, ...]
    pixel: float
    side: float
    truth_coarseness: float
    dx: float
    dy: float
    dz: float
    is_shift_given: bool
    far_shift: tuple[float, float] | None
    tilt_east: Measured | None
    tilt_north: Measured | None
    rotation: Measured | None
    height_scale: Measured | None
    removed: tuple[str, ...]
    nmad: float
    mae: float
    within_1m: float

    @classmethod
    def read(cls, record: Record, site: Record) -> Self:
        pixel, far = max(record["pixel_size"]), record.get("far_shift")
        return cls(
            id=record["id"],
            site=record["site"],
            trains=record["trains"],
            doubt=record["reason"],
            dsm=Heights.read("dsm", record["dsm"]),
            truth=Heights.read("truth", site),
            orthos=tuple(record["orthos"]),
            pixel=pixel,
            side=pixel * max(record["dsm"]["grid"]["size"]),
            truth_coarseness=record.get("truth_coarseness", 1.0),
            dx=record["dx"],
            dy=record["dy"],
            dz=record["dz"],
            is_shift_given=record.get("shift_source") == "table",
            far_shift=(far[0], far[1]) if far else None,
            tilt_east=Measured.read(record, "tilt_east"),
            tilt_north=Measured.read(record, "tilt_north"),
            rotation=Measured.read(record, "rotation"),
            height_scale=Measured.read(record, "height_scale"),
            removed=tuple(record.get("removed", ())),
            nmad=record["after"]["nmad"],
            mae=record["after"]["mae"],
            within_1m=record["after"]["within_1m"],
        )
