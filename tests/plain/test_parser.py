import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import circuits, expressions, powers, quick

from keras_lss import InputError
from keras_lss.circuits import depths, evaluate, parse, to_text
from keras_lss.tasks.circuits.circuit import OPERATORS, Signature, as_written
from keras_lss.tasks.circuits.task import Arithmetic

WORDS = ("MAX", "Beats")


def exact_answers(circuit):
    return dict(zip(circuit.names, evaluate(circuit).tolist(), strict=False))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a = 7\nb = 5\nc = a + b * a", {"a": 7, "b": 5, "c": 19}),
        ("c=a+b*a; b=5, a=7;", {"c": 19, "b": 5, "a": 7}),
        ("7 = a <EQ_SEP> 5 = b <EQ_SEP> a ADD b MUL a = c", {"a": 7, "b": 5, "c": 15}),
        ("7 = a, 5 = b, b sub a = c, c = d", {"a": 7, "b": 5, "c": 21, "d": 21}),
        ("-1 = a; a ADD 3 MUL 2 SUB a Mul 2 = b", {"a": 22, "b": 10}),
        ("α = 7\rβ = 5\r\nγ = α − β × α·1", {"α": 7, "β": 5, "γ": 18}),
        ("\ufeffa\xa0=\t30 # 3 = x; no\n\nA = -1", {"a": 7, "A": 22}),
        ("a = -2**2; b = 2**3**2; c = a**(0)", {"a": 19, "b": 512 % 23, "c": 1}),
        ("a = 5**10**100", {"a": pow(5, 10**100, 23)}),
        ("7 = x_1,500 = x_2", {"x_1": 7, "x_2": 500 % 23}),
        ("add = 2; mul = add * add", {"add": 2, "mul": 4}),
        ("a = 1" + "0" * 5000, {"a": pow(10, 5000, 23)}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_both_spellings_give_the_right_values_in_order(text, values):
    assert list(exact_answers(parse(text)).items()) == list(values.items())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = 1\nb = a + 2 * missing", "line 2: 'missing' is not defined"),
        ("t = 1\n\nt = 2", "line 3: 't' is defined twice, first at line 1"),
        ("a = 1; b = a + 2 * c; c = b", "a cycle"),
        ("a = a", "line 1: a cycle: a -> a"),
        ("a = 6\nb = a / 2", "line 2: expected an operator (+, -, *), found '/'"),
        ("a = 1.5", "an integer, found '1.5'"),
        ("1.5 = a", "an integer, found '1.5'"),
        ("a = 1,5", "'1,5' has a comma"),
        ("\n# nothing", "empty"),
        ("7 = a\nb = 3", "line 2: expected one name after '='"),
        ("7 = a\nb = a + a", "Names come last if a number stands alone"),
        ("7 = a\na + a = b", "line 2: expected an operator (ADD, SUB, MUL), found '+'"),
        ("a = 7\nb = a ADD a", "line 2: expected an operator (+, -, *), found 'ADD'"),
        ("a = 7\na ADD a = b", "expected one name before '='"),
        ("7 = Add", "operator word"),
        ("a = (1 + 2", "never closed"),
        ("a = 1)", "closes nothing"),
        ("a = 1 +", "after '+'"),
        ("a = 1; b = 2a", "found '2a'"),
        ("a = 1 2", "expected an operator"),
        ("a = 3\na += 1", "line 2: expected one name before '=', found 'a += 1'"),
        ("a <- 3", "is not an equation with one '='"),
        ("a = 1\nb = a * 1,000,000", "line 2: '1,000,000' has a comma"),
        ("1,000 = a", "'1,000' has a comma"),
        ("a = 0x1f", "found '0x1f'"),
        ("a = 1; b = abs(a)", "line 1, equation 2: expected an operator"),
        ("// note\na = 1", "a comment starts with '#'"),
        ("a = 2**-1", "exponent after '**' must be a whole number"),
        ("a = 2; b = a**a", "exponent after '**' must be a whole number"),
        ("a = **2", "found '**'"),
        ("a = 9**9**9**9", "limit of 1,000 digits"),
        ("a = b**0", "'b' is not defined"),
        ("2 = a; a ** 2 = b", "found '**'"),
        ("a == 1", "one '='"),
        ("a = " + "(" * 1001 + "1" + ")" * 1001, "limit of 1,000"),
        ("a = 1\n" * 70_000, "model's limit of 65,536 nodes"),
        ("a = 1" + "+1" * 140_000, "limit of"),
        (" " * 8_388_609, "limit of 8,388,608 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_name_the_place_and_the_cause(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse(text)


@quick
@given(expressions | powers, st.tuples(*[st.integers(-50, 50)] * 3), st.sampled_from([2, 3]))
def test_any_expression_has_pythons_value(expression, values, max_operands):
    given = dict(zip("abc", values, strict=True))
    text = "".join(f"{name} = {value}\n" for name, value in given.items()) + f"y = {expression}"
    circuit = parse(text, max_operands=max_operands)
    assert (circuit.operands[:, max_operands:] == -1).all()
    assert exact_answers(circuit)["y"] == eval(expression, given) % 23


@quick
@given(circuits)
def test_printing_then_parsing_gives_the_circuit_back(circuit):
    assert parse(to_text(circuit)) == circuit


@quick
@given(expressions)
def test_hidden_nodes_survive_printing(expression):
    circuit = parse(f"a = 3; b = 4; c = 5; _1 = {expression}")
    assert evaluate(parse(to_text(circuit))).tolist() == evaluate(circuit).tolist()


@quick
@given(st.text("ab12 =+-*/().;#\n"))
def test_any_text_parses_or_is_refused(text):
    try:
        outcome = len(parse(text))
    except InputError as error:
        outcome = str(error).startswith("line ")
    assert outcome


def test_rewriting_does_no_arithmetic():
    assert sorted(parse("a = 2 * 3 + 4").literals) == [-1, -1, 2, 3, 4]


def test_long_input_overflows_no_stack():
    chain = "\n".join(f"x{i} = x{i - 1} + 1" for i in range(9_999, 0, -1)) + "\nx0 = 0"
    assert exact_answers(parse(chain))["x9999"] == 9_999 % 23
    total = parse("a = 2; b = " + " - ".join(["a"] * 5_000))
    assert exact_answers(total)["b"] == (2 - 2 * 4_999) % 23
    assert depths(total).max() <= 8
    assert exact_answers(parse("a = " + "-(" * 999 + "1" + ")" * 999)) == {"a": 22}


def test_a_power_is_squared_with_no_arithmetic():
    assert sorted(parse("a = 2**8").literals) == [-1, -1, -1, 2]


def test_the_limit_on_nodes_counts_hidden_ones():
    assert len(parse("a = 1 + 2", max_nodes=3)) == 3
    with pytest.raises(InputError, match="model's limit of 2 nodes"):
        parse("a = 1 + 2", max_nodes=2)


@pytest.mark.parametrize("given", [None, b"a = 1", 7])
def test_only_text_is_parsed(given):
    with pytest.raises(InputError, match=type(given).__name__):
        parse(given)


def test_a_table_task_reads_its_own_words_left_to_right():
    circuit = parse("2 = a; 1 = add; a max add BEATS a = c", 3, words=WORDS, max_operands=2)
    written = as_written(circuit)
    assert to_text(written).split(" <EQ_SEP> ")[2:] == ["a MAX add = _1", "_1 Beats a = c"]
    assert parse(to_text(written), 3, words=WORDS) == written


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3 = a", "expected a symbol from 0 to 2, found '3'"),
        ("-1 = a", "found '-'"),
        ("1 = a; a MAX 30 = b", "found '30'"),
        ("1 = a; a + a = b", "expected an operator (MAX, Beats), found '+'"),
        ("1 = a; a ADD a = b", "(MAX, Beats), found 'ADD'"),
        ("a = 1", "expected one name after '='"),
        ("1 = a; a = beats", "the operator word 'beats'"),
    ],
)
def test_a_table_task_refuses_what_is_not_its_own(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse(text, 3, words=WORDS)


def test_a_fault_out_of_range_is_reduced_only_in_arithmetic():
    layout_of = Arithmetic(Signature(3), OPERATORS).layout_of
    faults = layout_of(parse("1 = a", 3)).faults(["a = 4@1", "a=empty@2"])
    assert [fault.value for fault in faults] == [1, -1]
    with pytest.raises(InputError, match="4 is not a symbol"):
        layout_of(parse("1 = a", 3, words=WORDS)).faults(["a=4@1"])
