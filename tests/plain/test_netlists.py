import gzip
import io
import re
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import damaged, quick

from keras_lss import InputError
from keras_lss.circuits import depths
from keras_lss.tasks.circuits.circuit import Signature, topological_order
from keras_lss.tasks.circuits.netlist_files import is_netlist, read_netlist
from keras_lss.tasks.circuits.netlists import Wire, format_value
from keras_lss.tasks.circuits.reader import read_circuits
from keras_lss.tasks.circuits.task import Tables

WRITTEN = Path(__file__).parents[1] / "data" / "netlists"

GATES = {
    "AND": all,
    "OR": any,
    "XOR": lambda bits: sum(bits) % 2,
    "NAND": lambda bits: not all(bits),
    "NOR": lambda bits: not any(bits),
    "XNOR": lambda bits: 1 - sum(bits) % 2,
}
BOOLEAN = Signature(2, tuple(GATES), 2, "digest")

# Each adds the two bits of its input.
BENCH = b"# adder\nOUTPUT(s)\nOUTPUT(7)\n7 = BUFF(c)\nINPUT(x)\nINPUT(y)\nc = not(n)\n"
BENCH += b"n = NAND(x, y) # not the carry\ns = XOR(x,y)\n"
AAG = b"aag 7 2 0 2 3\n2\n4\n6\n12\n6 13 15\n12 2 4\n14 3 5\ni0 a[0]\ni1 a[1]\no0 n6\nc\nnote\n"
AIG = b"aig 5 2 0 2 3\n10\n6\n\x02\x02\x03\x02\x01\x02i0 x\n"
BRISTOL = b"2 4\n1 2\n1 2\n\n2 1 0 1 2 XOR\n2 1 0 1 3 AND\n"
BLIF = b".model adder\n.inputs x \\\n  y\n.outputs s c\n.names x y s\n10 1\n01 1\n"
BLIF += b"# the rows where it is 0\n.names x y c\n0- 0\n-0 0\n.end\n"
LUTS = b"INPUT(x)\nINPUT(y)\nOUTPUT(s)\nOUTPUT(c)\ns = LUT 0x6 ( x, y )\nc = MUX(x, y, x)\n"
ADDERS = [BENCH, AAG, AIG, BRISTOL, BLIF, LUTS]


def read(folder, content, max_nodes=1_000):
    (folder / "netlist").write_bytes(content)
    return read_netlist(folder / "netlist", max_nodes)


def node_values(circuit, leaves):
    values, parents = [*leaves, *circuit.literals[len(leaves) :].tolist()], circuit.parents()
    operators = circuit.operators.tolist()
    for node in topological_order(circuit):
        if parents[node]:
            value, *rest = (values[parent] for parent in parents[node])
            for code, other in zip(operators[node], rest, strict=False):
                value = int(GATES[circuit.words[code]]([value, other]))
            values[node] = value
    return values


def simulate(netlist, inputs, signature=BOOLEAN):
    circuit = netlist.circuit(inputs, signature)
    return netlist.outputs(dict(zip(circuit.names, node_values(circuit, []), strict=False)))


def alu(a, b, op):
    """What alu.v says."""
    y = [a + b, a * b % 16, a & ~b, a < b][op]
    return y | (y == 0) << 4 | 1 << 6 | a % 2 << 7


def wide(kind, width):
    wires = [f"x{k}" for k in range(width)]
    lines = [*(f"INPUT({wire})" for wire in wires), "OUTPUT(y)", f"y = {kind}({','.join(wires)})"]
    return "\n".join(lines).encode()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("content", ADDERS)
def test_every_format_gives_an_adder(tmp_path, content, pack):
    netlist = read(tmp_path, pack(content))
    assert is_netlist(tmp_path / "netlist")
    assert (netlist.input_widths, netlist.output_widths) == ([2], [2])
    assert [simulate(netlist, [value]) for value in range(4)] == [[0], [1], [1], [2]]


@pytest.mark.parametrize("path", sorted(WRITTEN.glob("*.[ab]*")), ids=lambda path: path.name)
def test_what_yosys_and_abc_write_computes_what_the_verilog_says(path):
    netlist = read_netlist(path)
    structure = netlist.structure(BOOLEAN)
    for a, b, op in product(range(8), (0, 3, 5), range(4)):
        values = node_values(structure, netlist.leaves({"a": a, "b": b, "op": op}).tolist())
        assert netlist.output_values(np.array(values)) == [alu(a, b, op)]


@pytest.mark.parametrize("max_operands", [2, 3])
def test_every_lut_of_three_inputs_keeps_its_mask(tmp_path, max_operands):
    lines = [f"OUTPUT(y{mask})\ny{mask} = LUT {mask:#x} (a, b, c)" for mask in range(256)]
    netlist = read(tmp_path, "\n".join(["INPUT(a)\nINPUT(b)\nINPUT(c)", *lines]).encode(), 9_000)
    for value in range(8):
        [bits] = simulate(netlist, [value], Signature(2, tuple(GATES), max_operands))
        assert bits == sum((mask >> value & 1) << mask for mask in range(256))


@settings(quick, max_examples=40)
@given(rows=st.lists(st.text("01-", min_size=3, max_size=3), max_size=4), value=st.integers(0, 1))
def test_a_blif_table_gives_its_value_where_a_row_matches(tmp_path_factory, rows, value):
    table = "".join(f"{row} {value}\n" for row in rows)
    text = f".inputs a b c\n.outputs y\n.names a b c y\n{table}.end"
    netlist = read(tmp_path_factory.getbasetemp(), text.encode())
    for bits in map("".join, product("01", repeat=3)):
        matches = any(re.fullmatch(row.replace("-", "."), bits) for row in rows)
        assert simulate(netlist, [int(bits[::-1], 2)]) == [bool(rows) and matches == value]


def test_mux_and_nxor_mean_what_they_do_in_abc(tmp_path):
    ports = b"INPUT(s)\nINPUT(a)\nINPUT(b)\nOUTPUT(y)\nOUTPUT(z)\n"
    gates = read(tmp_path, ports + b"y = MUX(s, a, b)\nz = NXOR(a, b)")
    as_abc_writes_them = read(tmp_path, ports + b"y = LUT 0xd8 (s, a, b)\nz = LUT 0x9 (a, b)")
    for value in range(8):
        assert simulate(gates, [value]) == simulate(as_abc_writes_them, [value])


def test_blif_ignores_timing_and_dont_cares(tmp_path):
    extras = b".default_input_arrival 0 0\n.exdc\n.names x s\n1 1\n.end"
    assert read(tmp_path, BLIF.replace(b".end", extras)) == read(tmp_path, BLIF)


def test_blif_without_its_end_is_read_with_a_warning(tmp_path, capsys):
    whole = read(tmp_path, BLIF)
    assert not capsys.readouterr().err
    assert read(tmp_path, BLIF.removesuffix(b".end\n")) == whole
    assert "warning: the netlist has no .end" in capsys.readouterr().err


def test_an_aiger_comment_may_hold_binary_data(tmp_path):
    netlist = read(
        tmp_path, b"aig 3 2 0 1 1\n6\n\x02\x02cn\0\0\0\x04and\0\xff\nwritten by a tool\n"
    )
    assert [simulate(netlist, [value]) for value in (2, 3)] == [[0], [1]]


def test_a_real_aiger_name_wins_over_a_made_up_one(tmp_path):
    netlist = read(tmp_path, b"aag 2 2 0 1 0\n2\n4\n4\ni1 i0\n")
    assert netlist.input_wires == (("i0.i0", "i0"),)
    assert simulate(netlist, ["i0=1", "i0.i0=0"]) == [1]


def test_a_wire_of_any_name_takes_an_input_and_a_fault(tmp_path):
    circuit = read(tmp_path, BLIF.replace(b"x", b"x=1@2")).circuit(["x=1@2=1", "y=0"], BOOLEAN)
    assert circuit.literals[0] == 1
    (fault,) = (
        Tables(BOOLEAN, [[[0, 0], [0, 0]]] * len(BOOLEAN.words))
        .layout_of(circuit)
        .faults(["x=1@2=0@3"])
    )
    assert (fault.node, fault.value, fault.iteration) == (0, 0, 3)


def test_a_netlist_keeps_its_authors_wires(tmp_path):
    netlist = read(tmp_path, LUTS + b"OUTPUT(x)\nn = NOT(s)\nk = vdd")
    assert netlist.wires == (
        Wire("x", "INPUT", (), True, "input"),
        Wire("y", "INPUT", (), False, "input"),
        Wire("s", "LUT", ("x", "y"), True, "LUT 0x6 (x, y)"),
        Wire("c", "MUX", ("x", "y", "x"), True, "MUX(x, y, x)"),
        Wire("n", "NOT", ("s",), False, "NOT(s)"),
        Wire("k", "ONE", (), False, "one"),
    )
    assert netlist.structure(BOOLEAN).names == tuple("xyscnk")
    assert netlist.owners(BOOLEAN).tolist() == [0, 1, 2, 3, 4, 5, 2, 2, 2, 2, 3, 3, 3]
    assert read(tmp_path, BLIF).wires[-1].text == "TABLE(x, y): 0 for 0-, -0"


@pytest.mark.skipif(not shutil.which("yosys"), reason="Yosys is not installed")
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.v", "module adder(input a, b, output y); assign y = a ^ b; endmodule"),
        ("x.blif", BLIF.decode().replace("s c", "s") + ".model z\n.outputs q\n.names q\n.end\n"),
        ("x.pla", ".i 2\n.o 1\n10 1\n01 1\n.e\n"),
        ("x.bench", "INPUT(a)\nOUTPUT(y)\nq = DFF(y)\ny = XOR(a, q)\n"),
    ],
)
def test_the_command_in_a_refusal_converts_the_file(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    Path(name).write_text(text)
    with pytest.raises(InputError, match=": yosys") as refused:
        read_netlist(name)
    commands = re.findall(r'yosys\S* -\w ".*?"', str(refused.value))
    command = commands[name == "x.pla"].replace("FILE", name).replace("MODULE", "adder")
    subprocess.run(command, shell=True, check=True)
    outputs = [simulate(read_netlist("out.blif"), [value])[0] % 2 for value in range(4)]
    assert outputs == [0, 1, 1, 0]


@pytest.mark.parametrize("content", ADDERS, ids=range(len(ADDERS)))
def test_a_netlist_given_as_a_circuit_points_to_simulate(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=r"this is a netlist, which `keras-lss simulate`"):
        next(read_circuits(tmp_path / "file", Signature()))


def test_a_netlist_is_read_from_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(AIG)))
    assert not is_netlist(Path("-"))
    assert simulate(read_netlist("-"), [3]) == [2]


@pytest.mark.parametrize("text", ["aig = 3", "1 = a", "module AND b = c", '{"circuit": ""}', ""])
def test_a_circuit_file_is_no_netlist(tmp_path, text):
    (tmp_path / "circuit").write_text(text)
    assert not is_netlist(tmp_path / "circuit")


@pytest.mark.parametrize("max_operands", [2, 3])
@pytest.mark.parametrize("kind", GATES)
def test_a_wide_gate_keeps_its_truth_table(tmp_path, kind, max_operands):
    signature = Signature(2, tuple(reversed(GATES)), max_operands)
    for width in (1, 3, 5):
        netlist = read(tmp_path, wide(kind, width))
        for bits in product((0, 1), repeat=width):
            inputs = {f"x{k}": bit for k, bit in enumerate(bits)}
            assert simulate(netlist, inputs, signature) == [GATES[kind](bits)]


def test_a_wide_gate_is_a_balanced_tree_that_ignores_the_inputs(tmp_path):
    netlist = read(tmp_path, wide("NAND", 64))
    zeros, ones = (netlist.circuit([value], BOOLEAN) for value in (0, 2**64 - 1))
    assert (len(zeros.names), len(zeros), depths(zeros).max()) == (65, 127, 6)
    assert (zeros.operands == ones.operands).all()
    assert (zeros.literals[64:] == -1).all()


def test_bristol_has_constants_copies_and_many_ands_a_line(tmp_path):
    gates = b"4 2 0 1 2 3 4 5 MAND\n1 1 1 6 EQ\n1 1 0 7 EQ\n1 1 0 8 EQW\n1 1 0 9 INV\n"
    netlist = read(tmp_path, b"5 10\n2 2 2\n3 2 2 2\n" + gates)
    for a, b in product(range(4), repeat=2):
        assert simulate(netlist, [a, b]) == [a & b, 1, 2 - a % 2]


def test_an_aiger_output_may_be_an_input_its_negation_or_a_constant(tmp_path):
    netlist = read(tmp_path, b"aag 1 1 0 4 0\n2\n2\n3\n0\n1\ni0 x\no0 x\n")
    assert [simulate(netlist, [f"x={bit}"]) for bit in (0, 1)] == [[0b1010], [0b1001]]


@pytest.mark.parametrize(
    "inputs", [[2], ["2"], ["0X2"], ["0b10"], ["a=2"], ["a[1]=1", "a[0] = 0"], {"a": 2}]
)
def test_inputs_are_given_by_position_bus_or_wire(tmp_path, inputs):
    assert read(tmp_path, AAG).input_bits(inputs) == {"a[0]": 0, "a[1]": 1}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "no value for a[0], a[1]; the netlist takes values of 2 bits"),
        (["a[0]=1"], "no value for a[1]"),
        ([1, 1], "there is no input 2"),
        ([4], "input 1: the value needs 3 bits, not 2"),
        (["9" * 5_000], "the value needs 16,610 bits"),
        ([-1], "from 0 up"),
        (["01"], "no leading zero"),
        ([1.0], "not a whole number"),
        (["a=1", "a[1]=0"], "'a[1]' is given twice"),
        (["z=1"], "no input 'z'; the netlist takes values of 2 bits, or by name: a"),
    ],
)
def test_bad_inputs_are_refused(tmp_path, inputs, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path, AAG).circuit(inputs, BOOLEAN)


@pytest.mark.parametrize(
    ("signature", "message"),
    [(Signature(), "needs a model of gates"), (Signature(2, ("AND", "XOR")), "needs NAND")],
)
def test_a_model_must_know_the_gates(tmp_path, signature, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, BENCH).circuit([0], signature)


def test_outputs_are_padded_or_empty(tmp_path):
    assert read(tmp_path, BRISTOL).outputs({"w2": 1, "w3": None}) == [None]
    assert read(tmp_path, BRISTOL).output_values(np.array([0, 0, 1, 2])) == [None]
    assert [format_value(1, width) for width in (1, 4, 5)] == ["0x1", "0x1", "0x01"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "line 1: the netlist is empty"),
        (b"a = 1", "starts none of"),
        (b"# note\n.model top\n", "the netlist has no output"),
        (b"// note\nmodule top(a, b);\n", "To convert Verilog: yosys"),
        (BLIF[:-8], "line 11: expected a row"),
        (BLIF[:25], "line 2: the file is truncated"),
        (BLIF + BLIF, "line 13: '.model' starts a second model"),
        (BLIF.replace(b"01 1", b"01 0"), "line 7: a table lists the rows that give 1 or"),
        (BLIF.replace(b"01 1", b"0 1"), "line 7: expected a row with 0, 1 or - for each of 2"),
        (b".model m\n.subckt and A=x\n", 'Flatten it: yosys -p "read_blif '),
        (b".model m\n.latch d q 0\n", "line 2: '.latch' holds state"),
        (b".model m\n.gate inv A=x\n", "; unmap; "),
        (b".model m\n.inputs a\n1 1\n", "line 3: '1' is out of place; expected .model, .inputs"),
        (LUTS.replace(b"0x6", b"0x16"), "line 5: a LUT has n inputs, up to 24, and a mask of 2**n"),
        (LUTS.replace(b"0x6", b""), "line 5: a LUT, and no other gate, has a mask"),
        (LUTS.replace(b"0x6", b"6"), "found 's = LUT 6 ( x, y )'"),
        (wide("LUT 0x" + "f" * 64, 8), "line 10: the LUT needs 2,047 nodes, more than"),
        (
            LUTS + b"z = AND(" + b"x," * 9_999 + b"x)",
            "needs at least 10,010 nodes",
        ),
        (LUTS + b"z = AND(" + b"x," * 2_000_000, "line 7: over the limit of 4,000,000 characters"),
        (b".model m\n" + b".area\n" * 20_000, "longer than the limit of 14,000 lines"),
        (LUTS + b"OUTPUT(s)\n" * 1_000, "there are 1,001 outputs"),
        (BENCH + b"q = DFF(s)", "line 10: DFF holds state, so the circuit is sequential"),
        (BENCH + b"q = MAJ(s, x, y)", "line 10: unknown gate 'MAJ'"),
        (BENCH + b"q = NOT(s, x)", "line 10: NOT cannot have 2 inputs"),
        (BENCH + b"x = NOT(s)", "line 10: the wire 'x' is driven twice, first at line 5"),
        (BENCH + b"q = NOT(z)", "line 10: the wire 'z' is undefined"),
        (BENCH + b"p = NOT(q)\nq = NOT(p)", "line 10: a cycle: p -> q -> p"),
        (BENCH[:-3], "line 9: expected INPUT(x), OUTPUT(x) or"),
        (b"INPUT(x)\n", "no output"),
        (
            wide("AND", 600),
            "line 602: the netlist needs at least 1,199 nodes, more than",
        ),
        (b"aag 1 0 1 1 0\n2 3\n2\n", "line 1: there are latches"),
        (b"aig 99999999999 99999999999 0 0 0\n", "line 1: the header promises 99,999,999,999"),
        (AAG[: AAG.index(b"14 3")], "line 7: gate 3 of 3 is truncated"),
        (b"aag 6 1 0 1 1\n2\n4\n4 2 1", "line 4: gate 1 of 1 is truncated"),
        (AAG.replace(b"14 3 5", b"14 3 8"), "line 8: the wire 'n_8' is undefined"),
        (AAG.replace(b"14 3 5", b"14 3 6"), "a cycle"),
        (AAG.replace(b"14 3 5", b"2 3 5"), "line 8: the wire 'a[0]' is driven twice"),
        (AIG[:22], "truncated: it has 1 of its 3 gates"),
        (AIG.replace(b"\x03", b"\x7f"), "gate 2 is damaged"),
        (b"1 99999999999\n1 1\n1 1\n", "line 1: the header promises 99,999,999,999 wires"),
        (b"1 3\n1 1 1\n\n2 1 0 1 2 XOR\n", "replace the line of widths"),
        (BRISTOL[:-14], "line 5: the file is truncated: it has 1 of its 2 gates"),
        (BRISTOL + b"1 1 0 3 INV", "line 7: there are more gates"),
        (BRISTOL.replace(b"1 3 AND", b"9 3 AND"), "line 6: '9' is none of the 4 wires"),
        (BRISTOL[:-3], "line 6: expected the counts of inputs and outputs"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_netlist_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path, content)


@settings(quick, max_examples=40)
@given(data=st.data())
@pytest.mark.parametrize("content", ADDERS, ids=["bench", "aag", "aig", "bristol", "blif", "luts"])
def test_a_damaged_netlist_gives_a_circuit_or_is_refused(tmp_path_factory, content, data):
    try:
        netlist = read(tmp_path_factory.getbasetemp(), data.draw(damaged([content])))
    except InputError as error:
        outcome = "netlist: " in str(error)
    else:
        outcome = None not in simulate(netlist, [0] * len(netlist.input_widths))
    assert outcome
