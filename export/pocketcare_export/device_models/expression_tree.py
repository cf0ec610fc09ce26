"""Convert postfix expression steps to a tree, for rewriting and lowering."""

from typing import Any, NamedTuple

from pocketcare.inputs import PostfixTokens, count_operands


class ExpressionTree(NamedTuple):
    step: Any
    operands: tuple[ExpressionTree, ...] = ()

    @property
    def steps(self) -> PostfixTokens:
        return [*(step for operand in self.operands for step in operand.steps), self.step]


def build_expression_tree(postfix_tokens: PostfixTokens) -> ExpressionTree:
    stack: list[ExpressionTree] = []
    for step in postfix_tokens:
        operand_start = len(stack) - count_operands(step)
        stack[operand_start:] = [ExpressionTree(step, tuple(stack[operand_start:]))]
    return stack[0]
