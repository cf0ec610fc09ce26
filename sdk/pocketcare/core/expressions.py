"""A stack machine that evaluates an expression on a block of rows.

A missing or undefined number is NaN. A truth value is 0, 0.5 (unknown) or 1, so three-valued "and",
"or" and "not" are the minimum, the maximum and the complement. A row with a bound, such as "<50",
is evaluated again in interval arithmetic.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cython
from cython import Py_ssize_t, address, bint, cast, declare, p_double, p_void, pointer, sizeof
from cython.cimports.libc.math import NAN, exp, fabs, isfinite, isnan, log, pow, tanh
from cython.cimports.pocketcare.core.bounds import has_tag, is_bound
from cython.cimports.pocketcare.core.interval_arithmetic import (
    apply_binary_interval,
    apply_unary_interval,
    decode_interval,
    encode_interval,
    select_interval,
)
from cython.cimports.pocketcare.core.memory import Arena, create_array, load_block
from cython.cimports.pocketcare.core.structs import BLOCK_ROWS, Instruction, Interval, Opcode

_OPCODES = {
    "constant": Opcode.CONSTANT,
    "field": Opcode.COLUMN,
    "is": Opcode.MEMBERSHIP,
    "negative": Opcode.NEGATE,
    "abs": Opcode.ABSOLUTE,
    "log": Opcode.LOG,
    "exp": Opcode.EXP,
    "logistic": Opcode.LOGISTIC,
    "blank": Opcode.IS_BLANK,
    "not": Opcode.NOT,
    "number": Opcode.TO_NUMBER,
    "+": Opcode.ADD,
    "-": Opcode.SUBTRACT,
    "*": Opcode.MULTIPLY,
    "/": Opcode.DIVIDE,
    "**": Opcode.POWER,
    "min": Opcode.MINIMUM,
    "max": Opcode.MAXIMUM,
    "and": Opcode.AND,
    "or": Opcode.OR,
    "<": Opcode.LESS,
    "<=": Opcode.LESS_EQUAL,
    ">": Opcode.GREATER,
    ">=": Opcode.GREATER_EQUAL,
    "==": Opcode.EQUAL,
    "if": Opcode.SELECT,
}


class Program:
    """Postfix `instructions` over rows of `column_count` columns.

    Each is (operation, column index, constants). "field" and "is" use the column, and "constant"
    and "is" the constants. A "field" with two constants reads the first as the second. Three more
    may precede them, to narrow a bound: the column's lowest and highest value, and whether it holds
    integers.
    """

    column_count: Py_ssize_t
    stack_depth: Py_ssize_t
    _arena: Arena
    _instructions: pointer[Instruction]
    _instruction_count: Py_ssize_t

    def __init__(
        self, instructions: Sequence[tuple[str, int, list[float]]], column_count: Py_ssize_t
    ) -> None:
        self.column_count = column_count
        self._arena = Arena()
        self._instruction_count = len(instructions)
        self._instructions = cast(
            pointer[Instruction], self._arena.allocate(len(instructions), sizeof(Instruction))
        )
        all_constants = [value for _, _, constants in instructions for value in constants]
        next_constant = self._arena.copy_doubles(all_constants, len(all_constants))
        depth: Py_ssize_t = 0
        for index in range(self._instruction_count):
            name, column, constants = instructions[index]
            instruction = self._instructions + index
            instruction.opcode = _OPCODES[name]
            instruction.column = column
            instruction.constants = next_constant
            instruction.constant_count = len(constants)
            next_constant += instruction.constant_count
            depth += 1 - _count_operands(instruction.opcode)
            self.stack_depth = max(self.stack_depth, depth)
            if (
                depth < 1
                or (name in ("field", "is") and not 0 <= column < column_count)
                or (name == "constant" and len(constants) != 1)
            ):
                raise ValueError(f"instruction {index} lacks an operand")
        # `_evaluate_intervals` has a stack of this size.
        if self.stack_depth > 512:
            raise ValueError(f"a program's stack holds at most 512 values, got {self.stack_depth}")
        if depth != 1:
            raise ValueError(f"a program must leave one value, got {depth}")

    def evaluate_block(self, x: p_double, row_count: Py_ssize_t, stack: p_double) -> None:
        """Evaluate the block `x` into the start of `stack`, which has `stack_depth` columns."""
        top = stack
        may_have_bound: bint = False
        for index in range(self._instruction_count):
            instruction = self._instructions + index
            operand_count = _count_operands(instruction.opcode)
            top -= operand_count * row_count
            if operand_count == 0:
                _load_operand(instruction, x + instruction.column * row_count, row_count, top)
                if instruction.opcode == Opcode.COLUMN:
                    may_have_bound |= has_tag(top, row_count)
            elif operand_count == 1:
                _apply_unary(instruction.opcode, top, row_count)
            elif operand_count == 2:
                _apply_binary(instruction.opcode, top, top + row_count, row_count)
            else:
                _select_branches(top, top + row_count, top + 2 * row_count, row_count)
            top += row_count
        if may_have_bound:
            self._evaluate_bounded_rows(x, row_count, stack)

    def _evaluate_bounded_rows(self, x: p_double, row_count: Py_ssize_t, results: p_double) -> None:
        """Overwrite `results` for each row of the block `x` in which the program reads a bound."""
        for row in range(row_count):
            for index in range(self._instruction_count):
                instruction = self._instructions + index
                is_column: bint = instruction.opcode == Opcode.COLUMN
                if is_column and is_bound(x[instruction.column * row_count + row]):
                    results[row] = self._evaluate_intervals(x + row, row_count)
                    break

    def _evaluate_intervals(self, x: p_double, stride: Py_ssize_t) -> float:
        """Evaluate the row `x`. A truth value is unknown unless all that its bounds allow agree."""
        stack = declare(Interval[512])
        depth: Py_ssize_t = 0
        opcode = Opcode.CONSTANT
        for index in range(self._instruction_count):
            instruction = self._instructions + index
            opcode = instruction.opcode
            operand_count = _count_operands(opcode)
            depth += 1 - operand_count
            top: pointer[Interval] = address(stack[depth - 1])
            if operand_count == 0:
                top[0] = _load_interval(instruction, x + instruction.column * stride)
                continue
            point: float = top.point
            if operand_count == 1:
                _apply_unary(opcode, address(point), 1)
                top[0] = apply_unary_interval(opcode, top[0])
            elif operand_count == 2:
                _apply_binary(opcode, address(point), address(top[1].point), 1)
                top[0] = apply_binary_interval(opcode, top[0], top[1])
            else:
                _select_branches(address(point), address(top[1].point), address(top[2].point), 1)
                top[0] = select_interval(top[0], top[1], top[2])
            if isnan(point) or isnan(top.low) or isnan(top.high):
                top[0] = Interval(NAN, NAN, NAN)
            top.point = point
        if Opcode.AND <= opcode <= Opcode.EQUAL or opcode in (Opcode.NOT, Opcode.IS_BLANK):
            return stack[0].low if stack[0].low == stack[0].high else 0.5
        return encode_interval(stack[0])

    def evaluate_row(self, encoded_row: Sequence[float]) -> float:
        arena = Arena()
        stack = arena.allocate_doubles(self.stack_depth)
        row = arena.copy_doubles(encoded_row[: self.column_count], self.column_count)
        self.evaluate_block(row, 1, stack)
        return stack[0]

    def evaluate_batch(self, x: Any) -> Any:
        """Return the value for each row of `x` [rows, columns]."""
        arena = Arena()
        matrix = arena.borrow_matrix(x, self.column_count)
        values = create_array(matrix.row_count, "f8")
        target = cast(p_double, arena.borrow(values, 8 * matrix.row_count))
        block = arena.allocate_doubles(self.column_count * BLOCK_ROWS)
        stack = arena.allocate_doubles(self.stack_depth * BLOCK_ROWS)
        with cython.nogil:
            for block_index in range((matrix.row_count + BLOCK_ROWS - 1) // BLOCK_ROWS):
                start = block_index * BLOCK_ROWS
                row_count = min(BLOCK_ROWS, matrix.row_count - start)
                load_block(address(matrix), start, row_count, block)
                self.evaluate_block(block, row_count, stack)
                for row in range(row_count):
                    target[start + row] = stack[row]
        return values


class ProgramList:
    """A sequence of `programs` that can be evaluated without the GIL."""

    count: Py_ssize_t
    stack_depth: Py_ssize_t
    _programs: tuple[Program, ...]
    _arena: Arena
    _pointers: pointer[p_void]

    def __init__(self, programs: Sequence[Program], column_count: Py_ssize_t) -> None:
        self._programs = tuple(programs)
        self.count = len(self._programs)
        self._arena = Arena()
        self._pointers = cast(pointer[p_void], self._arena.allocate(self.count, sizeof(p_void)))
        for index in range(self.count):
            program = cast(Program, self._programs[index], typecheck=True)
            if program.column_count > column_count:
                raise ValueError(f"program {index} reads more than {column_count} columns")
            self._pointers[index] = cast(p_void, program)
            self.stack_depth = max(self.stack_depth, program.stack_depth)

    def evaluate_block(
        self, index: Py_ssize_t, x: p_double, row_count: Py_ssize_t, stack: p_double
    ) -> None:
        cast(Program, self._pointers[index]).evaluate_block(x, row_count, stack)


def _count_operands(opcode: Opcode) -> Py_ssize_t:
    return (opcode >= Opcode.NEGATE) + (opcode >= Opcode.ADD) + (opcode >= Opcode.SELECT)


def _replace_infinity(value: float) -> float:
    return value if isfinite(value) else NAN


def _to_truth(is_true: bint, first: float, second: float) -> float:
    """Return `is_true` as a truth value, which is unknown if `first` or `second` is NaN."""
    return 0.5 if isnan(first) | isnan(second) else 1.0 if is_true else 0.0


def _load_operand(
    instruction: pointer[Instruction], values: p_double, row_count: Py_ssize_t, target: p_double
) -> None:
    if instruction.opcode == Opcode.CONSTANT:
        constant = instruction.constants[0]
        for row in range(row_count):
            target[row] = constant
    elif instruction.opcode == Opcode.COLUMN:
        for row in range(row_count):
            target[row] = values[row]
        if instruction.constant_count % 3 == 2:
            alias = instruction.constants + instruction.constant_count - 2
            for row in range(row_count):
                target[row] = alias[1] if target[row] == alias[0] else target[row]
    else:
        for row in range(row_count):
            is_member: bint = False
            for index in range(instruction.constant_count):
                is_member |= values[row] == instruction.constants[index]
            target[row] = _to_truth(is_member, values[row], 0)


def _load_interval(instruction: pointer[Instruction], value: p_double) -> Interval:
    operand = 0.0
    _load_operand(instruction, value, 1, address(operand))
    if instruction.opcode != Opcode.COLUMN:
        return Interval(operand, operand, operand)
    has_domain: bint = instruction.constant_count >= 3
    return decode_interval(
        operand,
        has_domain and instruction.constants[0] >= 0,
        has_domain and instruction.constants[2] != 0,
    )


def _apply_unary(opcode: Opcode, a: p_double, row_count: Py_ssize_t) -> None:
    """Replace each value in `a` with the result of `opcode`."""
    for row in range(row_count):
        if opcode == Opcode.NEGATE:
            a[row] = -a[row]
        elif opcode == Opcode.ABSOLUTE:
            a[row] = fabs(a[row])
        elif opcode == Opcode.LOG:
            a[row] = _replace_infinity(log(a[row]))
        elif opcode == Opcode.EXP:
            a[row] = _replace_infinity(exp(a[row]))
        elif opcode == Opcode.LOGISTIC:
            a[row] = 0.5 + 0.5 * tanh(0.5 * a[row])
        elif opcode == Opcode.IS_BLANK:
            a[row] = 1.0 if isnan(a[row]) else 0.0
        elif opcode == Opcode.NOT:
            a[row] = 1 - a[row]
        elif opcode == Opcode.TO_NUMBER:
            a[row] = NAN if a[row] == 0.5 else a[row]


def _apply_binary(opcode: Opcode, a: p_double, b: p_double, row_count: Py_ssize_t) -> None:
    """Replace each value in `a` with the result of `opcode` on it and the value in `b`.

    Each operation has its own loop, so that the compiler can vectorize it.
    """
    if opcode == Opcode.ADD:
        for row in range(row_count):
            a[row] += b[row]
    elif opcode == Opcode.SUBTRACT:
        for row in range(row_count):
            a[row] -= b[row]
    elif opcode == Opcode.MULTIPLY:
        for row in range(row_count):
            a[row] *= b[row]
    elif opcode == Opcode.DIVIDE:
        for row in range(row_count):
            a[row] = _replace_infinity(a[row] / b[row])
    elif opcode == Opcode.POWER:
        for row in range(row_count):
            # pow(NaN, 0) is 1, so the operands are tested too.
            is_defined = isfinite(a[row]) and isfinite(b[row])
            a[row] = _replace_infinity(pow(a[row], b[row])) if is_defined else NAN
    elif opcode in (Opcode.MINIMUM, Opcode.AND):
        for row in range(row_count):
            a[row] = a[row] if (a[row] < b[row]) | isnan(a[row]) else b[row]
    elif opcode in (Opcode.MAXIMUM, Opcode.OR):
        for row in range(row_count):
            a[row] = a[row] if (a[row] > b[row]) | isnan(a[row]) else b[row]
    elif opcode == Opcode.LESS:
        for row in range(row_count):
            a[row] = _to_truth(a[row] < b[row], a[row], b[row])
    elif opcode == Opcode.LESS_EQUAL:
        for row in range(row_count):
            a[row] = _to_truth(a[row] <= b[row], a[row], b[row])
    elif opcode == Opcode.GREATER:
        for row in range(row_count):
            a[row] = _to_truth(a[row] > b[row], a[row], b[row])
    elif opcode == Opcode.GREATER_EQUAL:
        for row in range(row_count):
            a[row] = _to_truth(a[row] >= b[row], a[row], b[row])
    elif opcode == Opcode.EQUAL:
        for row in range(row_count):
            a[row] = _to_truth(a[row] == b[row], a[row], b[row])


def _select_branches(
    conditions: p_double, if_true: p_double, if_false: p_double, row_count: Py_ssize_t
) -> None:
    for row in range(row_count):
        condition = conditions[row]
        conditions[row] = (
            if_true[row] if condition == 1 else if_false[row] if condition == 0 else NAN
        )
