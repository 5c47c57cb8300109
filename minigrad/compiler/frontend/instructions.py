"""The instructions of each supported Python, in terms that are the same for all of them.

Nothing else in minigrad reads bytecode. To support another Python, look at what its `dis` module
adds and changes, enter that in `_ACTIONS` or `_action`, and raise `NEWEST`.
"""

from __future__ import annotations

import dis
import functools
import sys
from types import CodeType
from typing import Any, NamedTuple

from minigrad.compiler.errors import Uncompilable

OLDEST, NEWEST = (3, 10), (3, 15)
_OPERATORS = "ADD AND FLOOR_DIVIDE LSHIFT MATRIX_MULTIPLY MODULO MULTIPLY OR POWER RSHIFT SUBTRACT"
_OPERATORS += " TRUE_DIVIDE XOR"

# What an instruction does, as far as that matters to the observer.
_ACTIONS = {
    "variable": """LOAD_FAST LOAD_FAST_AND_CLEAR LOAD_FAST_BORROW LOAD_FAST_CHECK LOAD_DEREF
        LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW_LOAD_FAST_BORROW""",
    "store, then variable": "STORE_FAST_LOAD_FAST",
    "constant": "LOAD_CONST LOAD_SMALL_INT LOAD_COMMON_CONSTANT",
    "global": "LOAD_GLOBAL",
    "name": "LOAD_NAME LOAD_FROM_DICT_OR_GLOBALS",  # In the body of a class.
    "set global": "STORE_GLOBAL DELETE_GLOBAL",
    "attribute": "LOAD_ATTR LOAD_METHOD",
    "set attribute": "STORE_ATTR DELETE_ATTR",
    "any attribute": "IMPORT_FROM LOAD_SUPER_ATTR",  # Of an object that is not on top of the stack.
    "item": "BINARY_SUBSCR",
    "tuple": "BUILD_TUPLE",
    "format": "FORMAT_VALUE FORMAT_SIMPLE",
    "join": "BUILD_STRING",
    "is": "IS_OP",
    "is none": """POP_JUMP_IF_NONE POP_JUMP_FORWARD_IF_NONE POP_JUMP_BACKWARD_IF_NONE
        POP_JUMP_IF_NOT_NONE POP_JUMP_FORWARD_IF_NOT_NONE POP_JUMP_BACKWARD_IF_NOT_NONE""",
    "call": "PRECALL CALL CALL_FUNCTION",
    "import": "IMPORT_NAME",
    "match class": "MATCH_CLASS",
    "match": "MATCH_KEYS MATCH_MAPPING MATCH_SEQUENCE",
    "handle error": "PUSH_EXC_INFO SETUP_FINALLY SETUP_WITH",
    "leave with": "WITH_EXCEPT_START",  # A `with` block has a handler too, which ends in this.
    "nothing": "CACHE EXTENDED_ARG KW_NAMES NOP NOT_TAKEN PUSH_NULL RESUME",
    # These read nothing but what is on the stack or in the frame's own variables.
    "use": " ".join(f"BINARY_{name} INPLACE_{name}" for name in _OPERATORS.split())
    + """ ASYNC_GEN_WRAP BEFORE_ASYNC_WITH BEFORE_WITH BINARY_OP BINARY_SLICE BUILD_CONST_KEY_MAP
        BUILD_INTERPOLATION BUILD_LIST BUILD_MAP BUILD_SET BUILD_SLICE BUILD_TEMPLATE
        CALL_FUNCTION_EX CALL_FUNCTION_KW CALL_INTRINSIC_1 CALL_INTRINSIC_2 CALL_KW CALL_METHOD
        CHECK_EG_MATCH CHECK_EXC_MATCH CLEANUP_THROW COMPARE_OP CONTAINS_OP CONVERT_VALUE COPY
        COPY_DICT_WITHOUT_KEYS COPY_FREE_VARS DELETE_DEREF DELETE_FAST DELETE_NAME DELETE_SUBSCR
        DICT_MERGE DICT_UPDATE DUP_TOP DUP_TOP_TWO END_ASYNC_FOR END_FOR END_SEND ENTER_EXECUTOR
        EXIT_INIT_CHECK FORMAT_WITH_SPEC FOR_ITER GEN_START GET_AITER GET_ANEXT GET_AWAITABLE
        GET_ITER GET_LEN GET_YIELD_FROM_ITER IMPORT_STAR INTERPRETER_EXIT JUMP_ABSOLUTE
        JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT JUMP_FORWARD JUMP_IF_FALSE_OR_POP
        JUMP_IF_NOT_EXC_MATCH JUMP_IF_TRUE_OR_POP LIST_APPEND LIST_EXTEND LIST_TO_TUPLE
        LOAD_ASSERTION_ERROR LOAD_BUILD_CLASS LOAD_CLASSDEREF LOAD_CLOSURE LOAD_FROM_DICT_OR_DEREF
        LOAD_LOCALS LOAD_SPECIAL MAKE_CELL MAKE_FUNCTION MAP_ADD POP_BLOCK POP_EXCEPT POP_ITER
        POP_JUMP_BACKWARD_IF_FALSE POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE
        POP_JUMP_FORWARD_IF_TRUE POP_JUMP_IF_FALSE POP_JUMP_IF_TRUE POP_TOP PREP_RERAISE_STAR
        PRINT_EXPR RAISE_VARARGS RERAISE RESERVED RETURN_CONST RETURN_GENERATOR RETURN_VALUE
        ROT_FOUR ROT_N ROT_THREE ROT_TWO SEND SETUP_ANNOTATIONS SETUP_ASYNC_WITH SET_ADD
        SET_FUNCTION_ATTRIBUTE SET_UPDATE STORE_DEREF STORE_FAST STORE_FAST_STORE_FAST STORE_NAME
        STORE_SLICE STORE_SUBSCR SWAP TO_BOOL TRACE_RECORD UNARY_INVERT UNARY_NEGATIVE UNARY_NOT
        UNARY_POSITIVE UNPACK_EX UNPACK_SEQUENCE YIELD_FROM YIELD_VALUE""",
}
ACTIONS = {name: action for action, names in _ACTIONS.items() for name in names.split()}


class Instruction(NamedTuple):
    """One instruction, and where it stands."""

    action: str
    argument: Any
    function: str
    line: int | None
    offset: int


def require_known_python() -> None:
    """Refuse a Python in which an instruction could mean something else than is listed here."""
    if sys.implementation.name != "cpython" or not OLDEST <= sys.version_info[:2] <= NEWEST:
        raise Uncompilable(
            "this minigrad can follow your code only in CPython {}.{} to {}.{}; use one of those, "
            "or upgrade minigrad".format(*OLDEST, *NEWEST)
        )


@functools.lru_cache(maxsize=1024)
def instructions(code: CodeType) -> dict[int, Instruction]:
    """Return each instruction by its offset, and by those of the prefixes that lengthen it."""
    lines = {at: line for start, end, line in code.co_lines() for at in range(start, end, 2)}
    table: dict[int, Instruction] = {}
    offsets = []
    for each in dis.get_instructions(code):
        offsets.append(each.offset)
        if each.opname != "EXTENDED_ARG":
            step = Instruction(*_action(each), code.co_name, lines.get(each.offset), each.offset)
            table |= dict.fromkeys(offsets, step)
            offsets = []
    return table


def _action(step: dis.Instruction) -> tuple[str, object]:
    """Return what an instruction does, and its argument."""
    if (action := ACTIONS.get(step.opname)) is None:
        raise Uncompilable(f"it has the instruction {step.opname}, which minigrad does not know")
    if step.opname == "BINARY_OP" and step.argrepr == "[]":  # From 3.14 on.
        return "item", None
    if step.opname == "FORMAT_VALUE" and step.arg:  # With a conversion or a format, as in {x!r:5}.
        return "use", None
    if action == "variable" and type(step.argval) is not tuple:
        return action, (step.argval,)
    return action, step.argval
