"""Grids that come as tables: CSV and TSV files, and arrays with an example a row."""

import csv
import re
from collections.abc import Iterator
from math import isqrt

import numpy as np

from keras_lss.errors import InputError, located, refusing
from keras_lss.runtime.files import MAX_SKIPPED_LINES, Lines

_QUESTION = re.compile(r"\s*(questions?|puzzles?|quiz|quizzes)\s*", re.IGNORECASE)
_ANSWER = re.compile(r"\s*(answers?|solutions?)\s*", re.IGNORECASE)


def delimiter_of(text: str) -> str:
    return found[0] if (found := re.search("[,;\t]", text)) else ","


def fields_of(text: str, delimiter: str) -> list[str]:
    with refusing("is not a row of a table ({})", csv.Error):
        return next(csv.reader([text], delimiter=delimiter), [])


def is_header(text: str) -> bool:
    return any(_QUESTION.fullmatch(name.strip('"\n')) for name in re.split("[,;\t]", text))


def read_table(header: str, lines: Lines) -> Iterator[tuple[int, str, str]]:
    """For each row under the header: its line, its question, and its answer or else ""."""
    delimiter = delimiter_of(header)
    names = fields_of(header, delimiter)
    questions = [column for column, name in enumerate(names) if _QUESTION.fullmatch(name)]
    answers = [column for column, name in enumerate(names) if _ANSWER.fullmatch(name)]
    if len(questions) != 1 or len(answers) > 1:
        raise InputError("the header must name one column of questions, and at most one of answers")
    skipped = 0
    for number, text in lines:
        if text.strip(f"{delimiter} \n") and text.strip() != header.strip():
            with located(f"line {number}"):
                row = fields_of(text, delimiter)
                if len(row) <= max(questions + answers) or any(row[len(names) :]):
                    raise InputError(f"has {len(row)} fields, but the header has {len(names)}")
            yield number, row[questions[0]], row[answers[0]] if answers else ""
        elif (skipped := skipped + 1 + len(text) // 64) > MAX_SKIPPED_LINES:
            raise InputError(f"line {number}: the table is nearly all empty rows")


def as_squares(rows: np.ndarray) -> np.ndarray:
    """[..., cells] -> [..., side, side]."""
    side = isqrt(cells := rows.shape[-1])
    if side**2 != cells:
        raise InputError(f"a grid in one row must be square, and {cells:,} cells are not")
    return rows.reshape(*rows.shape[:-1], side, side)
