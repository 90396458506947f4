"""The options that commands share. Typer reads them at start-up, so nothing heavy is imported."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from ..drivers import Device


def _lane_option(help: str, metavar: str = "N") -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="Lane")


Backend = Annotated[str, _lane_option("The link to the lane, such as model or rtl.", "NAME")]
Lanes = Annotated[int | None, _lane_option("Lanes that work side by side.")]
Units = Annotated[int | None, _lane_option("Units in each lane.")]
LmmKb = Annotated[int | None, _lane_option("Local memory of each unit, in KB.")]
BusBits = Annotated[int | None, _lane_option("Width of each lane's memory bus.")]
Features = Annotated[
    str | None, _lane_option("Optional op groups, separated by commas, or 'none'.", "NAMES")
]
Port = Annotated[str | None, _lane_option("Where the hardware is attached.", "PATH")]

ProfileFile = Annotated[
    Path | None, typer.Option(help="Write clocks and MACs for each op, as JSON.", metavar="FILE")
]
TraceFile = Annotated[
    Path | None, typer.Option(help="Write each op's shape and sample operands.", metavar="FILE")
]
Quant = Annotated[
    str | None,
    typer.Option(
        help="The weights' type, such as f16. Unset: q8_0, or a ggml file's own.", metavar="TYPE"
    ),
]

DEFAULT_MODEL = "tiny.en"
MODEL_HELP = "tiny, base or small, with or without .en; or a whisper.cpp file or checkpoint folder."


def feature_names(features: str | None) -> list[str] | None:
    """The value of `--features` as `open_device` takes it."""
    if features is None:
        return None
    names = [name.strip() for name in features.split(",") if name.strip()]
    return [] if names == ["none"] else names


def open_lane(
    backend: str,
    lanes: int | None,
    units: int | None,
    lmm_kb: int | None,
    bus_bits: int | None,
    features: str | None,
    port: str | None,
) -> "Device":
    """Open the device that the lane options describe."""
    from ..drivers import open_device
    from ..drivers._errors import CglaError

    try:
        return open_device(
            backend,
            port=port,
            lanes=lanes,
            units=units,
            lmm_kb=lmm_kb,
            bus_bits=bus_bits,
            features=feature_names(features),
        )
    except ValueError as error:
        raise CglaError(f"invalid configuration: {error}") from error
