"""The ISA: what a column does in one step, and the commands that a lane takes.

The RTL, the driver and the model all read their encodings from here.
"""

from amaranth.lib import data, enum

VERSION = 1

COLUMNS = 4  # They take turns on the PE, so one step of the lane is four clocks.
REGISTERS = 8  # In each column.
STEPS = 128  # In each column's program.
POINTERS = 4
LOOPS = 3
ADDRESS_BITS = 14  # Of a 64-bit word in the largest bank. Addresses wrap at the bank's size.

# Steps from an op to the first that sees its result. Earlier ones see the register's old value.
ADDEND_LATENCY = 1  # As operand c.
OPERAND_LATENCY = 2  # As operand a or b, or from the line.
INDEX_LATENCY = 3  # As the index of a look-up.
STORE_DELAY = 2  # A store takes port B this many steps after its op, displacing any read.

NAN = 0x7FC00000


class Op(enum.IntEnum, shape=5):
    """What each 32-bit half of the PE computes from its operands a, b and c."""

    NOP = 0  # Nothing is written, sent or stored.
    FMA = 1  # a * b + c
    FNMA = 2  # c - a * b
    FMUL = 3  # a * b
    FADD = 4  # c + a
    FSUB = 5  # c - a
    DOT = 6  # c + the dot product of a's and b's four signed bytes
    ADD = 7  # c + a
    MERGE = 8  # c + a in the low half, c + b in the high half
    SUB = 9  # c - a
    AND = 10  # c + (a & b)
    OR = 11  # c + (a | b)
    XOR = 12  # c + (a ^ b)
    SHL = 13  # c + (a << b % 32)
    SHR = 14  # c + (a >> b % 32), filling with zeros
    SAR = 15  # c + (a >> b % 32), filling with the sign
    FMAX = 16  # The larger of a and c, or NaN if either is
    FMIN = 17  # The smaller of a and c, or NaN if either is
    FLESS = 18  # c + (a < b), as floats
    LESS = 19  # c + (a < b), as signed integers
    SELECT = 20  # b if a is not zero, or else c
    TO_INT = 21  # c + a rounded to an int32. It saturates, and NaN gives 0.
    TO_FP16 = 22  # c + a rounded to FP16


FEATURE_OPS = {
    "bits": (Op.SUB, Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR, Op.SAR),
    "compare": (Op.FMAX, Op.FMIN, Op.FLESS, Op.LESS, Op.SELECT),
    "convert": (Op.TO_INT, Op.TO_FP16),
}


def ops_with(features: tuple[str, ...]) -> frozenset[Op]:
    """The ops of a PE that has `features`. Any other op gives c."""
    absent = (ops for name, ops in FEATURE_OPS.items() if name not in features)
    return frozenset(Op).difference(*absent)


class Source(enum.IntEnum, shape=4):
    """Where an operand comes from. `REGISTER + n` is the column's register n."""

    ZERO = 0
    IMMEDIATE = 1  # In both halves.
    PORT_A = 2  # The word that this step reads, or zero.
    PORT_B = 3  # The word that this column read last, in this step or an earlier one.
    LINE = 4  # What this column of the previous unit sent last. Zero in the first unit.
    REGISTER = 8


class Swizzle(enum.IntEnum, shape=2):
    """Which half of the source each half of the PE takes."""

    OWN = 0
    LOW = 1
    HIGH = 2
    SWAP = 3


class Format(enum.IntEnum, shape=2):
    """The conversion to FP32 that an operand gets on its way in."""

    RAW = 0
    FP16_LOW = 1
    FP16_HIGH = 2
    INT32 = 3  # Operand a only. Operand b stays raw.


class Access(enum.IntEnum, shape=3):
    """What an LMM port does, at its pointer plus its offset. Only port B stores."""

    IDLE = 0
    READ = 1
    LOOKUP = 2  # Also adds the index register: its low half on port A, its high half on port B.
    STORE = 3
    STORE_LAST = 4  # Only in the inner loop's last trip, and after it.


class Operand(data.Struct):
    source: 4
    swizzle: 2
    conversion: 2  # A `Format`.


class Port(data.Struct):
    access: 3
    pointer: 2
    offset: ADDRESS_BITS


class Step(data.Struct):
    """One step of one column. CONF takes it as two words, at `2 * (4 * step + column)`."""

    op: 5
    a: Operand
    b: Operand
    c: 4  # A `Source`.
    clear: 1  # c is zero in the inner loop's first trip, and before it.
    write: 1  # The result goes to register `target`.
    target: 3
    send: 1  # The result goes down the line.
    index: 3  # The register that look-ups add.
    port_a: Port
    port_b: Port
    immediate: 32


class Opcode(enum.IntEnum, shape=4):
    CONF = 1  # Memory to the units' programs.
    REGV = 2  # Memory to the units' registers, at `8 * column + register`.
    RANGE = 3  # Sets the pointers for later EXECs.
    LOAD = 4  # Memory to a bank of the units' LMMs.
    EXEC = 5  # Runs the programs over one bank.
    DRAIN = 6  # A bank of the units' LMMs to memory.


class Transfer(data.Struct):
    """CONF, REGV, LOAD and DRAIN move `words` at `address`, a `chunk` at a time.

    The first chunk belongs at `offset` in `span` units from `first_unit`, the next in the `span`
    units after those, and so on. `address` and `words` are whole beats; for LOAD and DRAIN, so are
    `offset` and `chunk`. DRAIN's `span` is 1.
    """

    opcode: 4
    bank: 1
    _reserved: 11
    first_unit: 8
    span: 8
    address: 32
    words: 32
    offset: 16
    chunk: 16


class Pointer(data.Struct):
    """A word address. It gains `increments[n]` when loop n advances and those inside it restart."""

    base: ADDRESS_BITS
    increments: data.ArrayLayout(ADDRESS_BITS, LOOPS)


class Range(data.Struct):
    opcode: 4
    _reserved: 28
    pointers: data.ArrayLayout(Pointer, POINTERS)


class Exec(data.Struct):
    """For each trip of the two outer loops: the prologue, `trips[0]` bodies, and the epilogue.

    `prologue`, `body` and `epilogue` are each part's first step. The first `units` units run.
    """

    opcode: 4
    bank: 1
    _reserved: 11
    units: 16
    prologue: 8
    body: 8
    epilogue: 8
    end: 8
    trips: data.ArrayLayout(16, LOOPS)


COMMAND_BYTES = 32
COMMANDS_PER_FETCH = 8
STEP_WORDS = 2
PROGRAM_WORDS = STEPS * COLUMNS * STEP_WORDS
REGISTER_WORDS = COLUMNS * REGISTERS


class Fault(enum.IntEnum, shape=4):
    """Why a lane stopped before the end of its list."""

    NONE = 0
    BAD_OPCODE = 1
    BAD_FIELD = 2  # A count, range or alignment that the command does not allow.
    READ_SLVERR = 3
    READ_DECERR = 4
    WRITE_SLVERR = 5
    WRITE_DECERR = 6
    STOPPED = 7  # By the host.
