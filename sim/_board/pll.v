// The virtual board's PLL: it passes its input on, and locks after a few clocks.
module EHXPLLL (input CLKI, CLKFB, RST, STDBY, output CLKOP, CLKOS, LOCK);
  parameter CLKI_DIV = 1, CLKFB_DIV = 1, CLKOP_DIV = 1, CLKOP_CPHASE = 0, CLKOS_DIV = 1, CLKOS_CPHASE = 0;
  parameter CLKOP_ENABLE = "ENABLED", CLKOS_ENABLE = "ENABLED", FEEDBK_PATH = "CLKOP";
  reg [3:0] settled = 0;
  always @(posedge CLKI) settled <= {settled[2:0], 1'b1};
  assign CLKOP = CLKI;
  assign CLKOS = CLKI;
  assign LOCK = settled[3];
endmodule
