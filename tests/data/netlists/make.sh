#!/bin/sh
# Writes the other files here from alu.v. They were made with Debian 12's Yosys 0.23 and ABC 1.01.
set -e
yosys -q -p "read_verilog alu.v; synth -flatten -auto-top; write_blif yosys.blif
  write_blif -conn -iname -iattr yosys_remarks.blif; aigmap; write_aiger -ascii -symbols yosys.aag"
berkeley-abc -q "read yosys.blif; strash; write_bench -l abc_gates.bench; &get -n; &w abc.aig"
berkeley-abc -q "read yosys.blif; strash; if -K 5; write_bench abc_luts.bench"
berkeley-abc -q "read yosys.blif; collapse; sop; write_blif abc.blif"
