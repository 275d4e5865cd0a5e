// The tests' own circuit. Two of its outputs are constants, and one is an input.
module alu(input [2:0] a, input [2:0] b, input [1:0] op,
           output [3:0] y, output zero, output low, output high, output copy);
  wire [3:0] sum = a + b, product = a * b;
  assign y = op == 0 ? sum : op == 1 ? product : op == 2 ? {1'b0, a & ~b} : {3'b0, a < b};
  assign zero = y == 0;
  assign low = 0;
  assign high = 1;
  assign copy = a[0];
endmodule
