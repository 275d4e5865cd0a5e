import gzip
import io
import re
import sys
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import damaged, quick

from keras_lss import InputError
from keras_lss.circuits import depths
from keras_lss.circuits.circuit import Signature, topological_order
from keras_lss.circuits.netlists import format_value, is_netlist, read_netlist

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
ADDERS = [BENCH, AAG, AIG, BRISTOL]


def read(folder, content, max_nodes=1_000):
    (folder / "netlist").write_bytes(content)
    return read_netlist(folder / "netlist", max_nodes)


def simulate(netlist, inputs, signature=BOOLEAN):
    circuit = netlist.circuit(inputs, signature)
    values, parents = circuit.literals.tolist(), circuit.parents()
    for node in topological_order(circuit):
        if parents[node]:
            value, *rest = (values[parent] for parent in parents[node])
            for code, other in zip(circuit.operators[node], rest, strict=False):
                value = int(GATES[circuit.words[code]]([value, other]))
            values[node] = value
    return netlist.outputs(dict(zip(circuit.names, values, strict=False)))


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


def test_a_netlist_is_read_from_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(AIG)))
    assert not is_netlist("-")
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
        ([], "input 1 is missing: the netlist takes 1 value, of 2 bits"),
        (["a[0]=1"], "no value for a[1]"),
        ([1, 1], "too many"),
        ([4], "input 1: the value needs 3 bits, not 2"),
        (["9" * 5_000], "the value needs 16,610 bits"),
        ([-1], "negative"),
        (["01"], "no leading zero"),
        ([1.0], "not a whole number"),
        (["a=1", "a[1]=0"], "'a[1]' is given twice"),
        (["z=1"], "no input 'z'; there are a"),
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
    assert [format_value(1, width) for width in (1, 4, 5)] == ["0x1", "0x1", "0x01"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "line 1: the netlist is empty"),
        (b"a = 1", "starts none of"),
        (b"# note\n.model top\n", "line 2: the file is truncated"),
        (b"// note\nmodule top(a, b);\n", "line 2: this is Verilog"),
        (BENCH + b"q = DFF(s)", "line 10: DFF holds state, so the circuit is sequential"),
        (BENCH + b"q = MAJ(s, x, y)", "line 10: unknown gate 'MAJ'"),
        (BENCH + b"q = NOT(s, x)", "line 10: NOT cannot have 2 inputs"),
        (BENCH + b"x = NOT(s)", "line 10: the wire 'x' is driven twice, first at line 5"),
        (BENCH + b"q = NOT(z)", "line 10: the wire 'z' is undefined"),
        (BENCH + b"p = NOT(q)\nq = NOT(p)", "line 10: a cycle: p -> q -> p"),
        (BENCH[:-3], "line 9: '(' is never closed"),
        (b"INPUT(x)\n", "no output"),
        (wide("AND", 600), "line 602: the netlist needs more than the model's limit of 1,000"),
        (b"aag 1 0 1 1 0\n2 3\n2\n", "line 1: there are latches"),
        (b"aig 99999999999 99999999999 0 0 0\n", "line 1: the header promises 99,999,999,999"),
        (AAG[: AAG.index(b"14 3")], "line 7: the file is truncated"),
        (b"aag 6 1 0 1 1\n2\n4\n4 2 1", "line 4: the file is truncated"),
        (AAG.replace(b"14 3 5", b"14 3 8"), "line 8: the wire 'n_8' is undefined"),
        (AAG.replace(b"14 3 5", b"14 3 6"), "a cycle"),
        (AAG.replace(b"14 3 5", b"2 3 5"), "line 8: the wire 'a[0]' is driven twice"),
        (AIG[:22], "truncated: it has 1 of its 3 gates"),
        (AIG.replace(b"\x03", b"\x7f"), "gate 2 is damaged"),
        (b"1 99999999999\n1 1\n1 1\n", "line 1: the header promises 99,999,999,999 wires"),
        (b"1 3\n1 1 1\n\n2 1 0 1 2 XOR\n", "line 4: a gate stands where"),
        (BRISTOL[:-14], "line 5: the file is truncated: it has 1 of its 2 gates"),
        (BRISTOL + b"1 1 0 3 INV", "line 7: there are more gates"),
        (BRISTOL.replace(b"1 3 AND", b"9 3 AND"), "line 6: the wire 9 is undefined"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_netlist_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path, content)


@quick
@given(data=st.data())
@pytest.mark.parametrize("content", ADDERS, ids=["bench", "aag", "aig", "bristol"])
def test_a_damaged_netlist_gives_a_circuit_or_is_refused(tmp_path_factory, content, data):
    try:
        netlist = read(tmp_path_factory.getbasetemp(), data.draw(damaged([content])))
    except InputError as error:
        outcome = "netlist: " in str(error)
    else:
        outcome = None not in simulate(netlist, [0] * len(netlist.input_widths))
    assert outcome
