"""The exported Verilog under a C++ clock loop."""

from .links import RtlLink, VerilatorLink, build_lane

__all__ = ["RtlLink", "VerilatorLink", "build_lane"]
