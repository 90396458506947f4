"""The register map as a C header, JSON and Markdown, for hosts other than this driver."""

import json
from typing import Any

from ..rtl import Config, _isa
from ..rtl._register_map import (
    ADDRESS_BITS,
    FIELDS,
    IDENTITY,
    LANE_BYTES,
    MEANINGS,
    Counter,
    Register,
    encode_config,
)


def as_json(config: Config) -> str:
    description = {
        "format": 1,
        "isa_version": _isa.VERSION,
        "config": config.as_dict(),
        "address_bits": ADDRESS_BITS,
        "lane_bytes": LANE_BYTES,
        "registers": _registers(),
        "faults": {fault.name: fault.value for fault in _isa.Fault},
    }
    return json.dumps(description, indent=2) + "\n"


def as_c_header(config: Config) -> str:
    lines = [
        "/* The registers of cgla.v, as byte offsets. Written by `cgla verilog`. */",
        "#ifndef CGLA_REGISTERS_H",
        "#define CGLA_REGISTERS_H",
        "",
        f"#define CGLA_LANES {config.lanes}",
        f"#define CGLA_LANE_BYTES 0x{LANE_BYTES:X}u /* From one lane's registers to the next's. */",
        f"#define CGLA_IDENTITY_VALUE 0x{IDENTITY:08X}u",
        f"#define CGLA_CONFIG_VALUE 0x{encode_config(config):08X}u",
    ]
    for register in _registers():
        name = f"CGLA_{register['name']}"
        lines += ["", f"/* {register['meaning']}. {register['bits']} bits. */"]
        lines.append(f"#define {name} 0x{register['offset']:02X}u")
        for field in register["fields"]:
            prefix, mask = f"{name}_{field['name'].upper()}", (1 << field["bits"]) - 1
            lines.append(f"#define {prefix}_SHIFT {field['shift']}")
            lines.append(f"#define {prefix}_MASK 0x{mask << field['shift']:08X}u")
    lines += ["", *(f"#define CGLA_FAULT_{fault.name} {fault.value}" for fault in _isa.Fault)]
    return "\n".join([*lines, "", "#endif", ""])


def as_markdown() -> str:
    lines = [
        "# Registers",
        "",
        f"Lane n's registers start at n times 0x{LANE_BYTES:X}. Each access is 32 bits wide, and a",
        "counter's low word comes first. Counters count from ring to done.",
        "",
        "| Offset | Name | Bits | Meaning | Fields |",
        "|---|---|---|---|---|",
    ]
    for register in _registers():
        fields = ", ".join(
            f"`{field['name']}` {field['shift'] + field['bits'] - 1}:{field['shift']}"
            for field in register["fields"]
        )
        cells = (f"0x{register['offset']:02X}", f"`{register['name']}`", str(register["bits"]))
        lines.append(f"| {' | '.join((*cells, register['meaning'], fields))} |")
    faults = ", ".join(f"{fault.value} `{fault.name}`" for fault in _isa.Fault)
    return "\n".join([*lines, "", f"The values of `fault` are {faults}.", ""])


def _registers() -> list[dict[str, Any]]:
    return [
        {
            "name": register.name,
            "offset": register.value,
            "bits": 64 if isinstance(register, Counter) else 32,
            "meaning": meaning,
            "fields": _fields(register),
        }
        for register, meaning in MEANINGS.items()
    ]


def _fields(register: Register | Counter) -> list[dict[str, Any]]:
    layout = FIELDS[register].as_shape() if register in FIELDS else ()
    return [{"name": name, "shift": field.offset, "bits": field.width} for name, field in layout]
