"""Rewrites the lane's Verilog into an equivalent form that Verilator runs several times faster.

Verilator compiles every instance of a module anew, and evaluates each shared wire whether or not
anything needs it in that clock. So Yosys reduces the unit module to a netlist, which is written
back as a SystemVerilog class, compiled once, with each cell inside the enables and selects that
use it. Every register and memory of every unit is still simulated in every clock.
"""
