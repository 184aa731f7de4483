"""Prints, for each code object in some modules, its line table and each instruction's line."""
import argparse, asyncio.base_events, ctypes, json, sys, types

line_at = ctypes.pythonapi.PyCode_Addr2Line
line_at.argtypes = ctypes.py_object, ctypes.c_int


def describe(code):
    table = code.co_linetable if sys.version_info >= (3, 10) else code.co_lnotab
    lines = [max(line_at(code, offset), 0) for offset in range(0, len(code.co_code), 2)]
    print(json.dumps({"minor": sys.version_info[1], "first": code.co_firstlineno, "table": table.hex(), "lines": lines}))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            describe(constant)


for module in argparse, asyncio.base_events:
    with open(module.__file__) as source:
        describe(compile(source.read(), module.__file__, "exec"))
describe(compile("a" + "\n" * 5000 + "while a:" + "\n" * 300 + " b", "far", "exec"))
