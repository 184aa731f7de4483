"""Runs under 30 Python frames, each of a function of its own.

Usage: nested.py LIBRARY    calls that library's main
       nested.py            spins
"""
import ctypes
import sys


def spin():
    while True:
        sum(i * i for i in range(1000))


scope = {"level_0": ctypes.CDLL(sys.argv[1]).main if sys.argv[1:] else spin}
for n in range(1, 30):
    source = f"def level_{n}():\n    result = level_{n - 1}()\n    return result\n"
    exec(compile(source, f"/srv/shop/lib/python/site-packages/shop/module_{n // 3}.py", "exec"), scope)
scope["level_29"]()
