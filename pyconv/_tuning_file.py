"""The tuning file."""

from ._geometry import Geometry


def tuned_configs(geometry: Geometry, isa: str, channels_last: bool) -> dict[str, str]:
    """The stored config of each pass that has one."""
    return {}
