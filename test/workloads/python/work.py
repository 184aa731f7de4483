"""Python whose stacks are known.

Usage: work.py SHAPE...

Each call of spin first prints its callers, as traceback would give them.
"""
import os
import sys
import time


def spin(seconds):
    frame, callers = sys._getframe(1), []
    while frame:
        code = frame.f_code
        callers.append(f"{getattr(code, 'co_qualname', code.co_name)}@{code.co_filename}:{frame.f_lineno}")
        frame = frame.f_back
    os.write(1, (";".join(callers) + "\n").encode())
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(5000):
            pass


class Cart:
    def sixty(self):
        spin(0.06)

    def thirty(self):
        spin(0.03)

    def ten(self):
        spin(0.01)


def warm():
    """Gives the profiler the time to learn of this interpreter."""
    end = time.thread_time() + 0.3
    while time.thread_time() < end:
        sum(range(20000))
    time.sleep(0.5)


def split():
    cart = Cart()
    for _ in range(10):
        cart.sixty()
        cart.thirty()
        cart.ten()


def deep(levels=300):
    if levels:
        deep(levels - 1)
    else:
        time.sleep(0.2)
        spin(0.2)


def generator():
    def values():
        yield spin(0.05)

    list(values())


def coroutine():
    import asyncio

    async def request():
        await asyncio.sleep(0)
        spin(0.05)

    asyncio.run(request())


def callback():
    import ctypes

    def compare(a, b):
        spin(0.05)
        return 0

    kind = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    ctypes.CDLL(None).qsort((ctypes.c_int * 2)(), 2, 4, kind(compare))


def constructor():
    class Größe名:
        def __init__(self, seconds):
            if seconds:
                self.größe名(seconds)

        def größe名(self, seconds):
            spin(seconds)

    for seconds in [0] * 100 + [0.05]:  # often enough to be specialised
        Größe名(seconds)


def forked():
    if os.fork() == 0:
        spin(0.05)
        os._exit(0)
    os.wait()


def released():
    """Compresses on a thread, without the GIL."""
    import threading
    import zlib

    def squeeze():
        data, end = os.urandom(1 << 20), time.thread_time() + 0.1
        while time.thread_time() < end:
            zlib.compress(data)

    thread = threading.Thread(target=squeeze)
    thread.start()
    thread.join()


def churn():
    """Compiles, runs and frees functions in turn. The thread's name says which."""
    import ctypes

    prctl, set_name = ctypes.CDLL(None).prctl, 15
    for n in range(2000):
        # Of each three, one differs in its name, one in its file and one in its line.
        name, file, line = (n if n % 3 == 0 else 0), (n if n % 3 == 1 else 0), (n % 50 if n % 3 == 2 else 0)
        source = f"def made_{name:04}():\n" + "\n" * line + "    for _ in range(40000): pass\n"
        scope = {}
        exec(compile(source, f"made_{file:04}.py", "exec"), scope)
        prctl(set_name, f"{name:04} {file:04} {line + 2}".encode())
        scope[f"made_{name:04}"]()
        scope.clear()


def brief():
    end = time.thread_time() + 0.05
    while time.thread_time() < end:
        hash(tuple(range(1000)))


def ready():
    print("ready", flush=True)
    sys.stdin.readline()


for shape in sys.argv[1:]:
    globals()[shape]()
