// The two ECP5 cells for which Yosys has no simulation model, as far as Yosys uses them.
// Ports are written as vectors here; the test gives each bit its own pin, as the netlist has.

module multiplier (input [17:0] A, B, input SIGNEDA, SIGNEDB, output [35:0] P);
  wire [35:0] a = {{18{SIGNEDA & A[17]}}, A}, b = {{18{SIGNEDB & B[17]}}, B};
  assign P = a * b;
endmodule

// 1,024 rows of two 9-bit bytes. The ninth bits are there only at widths of 9 or more.
module block_ram #(parameter WIDTH_A = 18, WIDTH_B = 18) (
    input CLKA, CEA, WEA, CLKB, CEB, WEB, input [13:0] ADA, ADB, input [17:0] DIA, DIB,
    output reg [17:0] DOA, DOB);
  reg [17:0] rows [0:1023];
  integer row;
  initial for (row = 0; row < 1024; row = row + 1) rows[row] = 0;
  initial {DOA, DOB} = 0;

  function [4:0] offset(input integer width, input [13:0] address);
    offset = width >= 18 ? 0 : 9 * address[3] + (width == 9 ? 0 : address[2:0] & ~(width - 1));
  endfunction

  function [17:0] mask(input integer width, input [13:0] address);
    mask = width >= 18 ? {{9{address[1]}}, {9{address[0]}}}
                       : (18'd1 << width) - 1 << offset(width, address);
  endfunction

  task write(input integer width, input [13:0] address, input [17:0] word);
    rows[address[13:4]] <= rows[address[13:4]] & ~mask(width, address)
                         | word << offset(width, address) & mask(width, address);
  endtask

  // At 36 bits port A only writes and port B only reads, two rows at once.
  always @(posedge CLKA)
    if (WIDTH_A == 36) begin
      if (CEA && WEA) begin
        write(18, {ADA[13:5], 3'b000, ADA[1:0]}, DIA);
        write(18, {ADA[13:5], 3'b100, ADA[3:2]}, DIB);
      end
      if (CEB) {DOB, DOA} <= {rows[{ADB[13:5], 1'b1}], rows[{ADB[13:5], 1'b0}]};
    end else begin
      if (CEA && WEA) write(WIDTH_A, ADA, DIA);
      else if (CEA) DOA <= rows[ADA[13:4]] >> offset(WIDTH_A, ADA);
      if (CEB && WEB) write(WIDTH_B, ADB, DIB);
      else if (CEB) DOB <= rows[ADB[13:4]] >> offset(WIDTH_B, ADB);
    end
endmodule
