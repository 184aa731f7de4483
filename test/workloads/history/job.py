"""Keeps python3 busy in varied library code until it is stopped."""

import ast
import difflib
import inspect
import json
import re
import zlib

source = inspect.getsource(difflib)
while True:
    tree = ast.dump(ast.parse(source))
    words = sorted(set(re.findall(r"\w+", tree)))
    json.loads(json.dumps({word: [len(word), word.upper()] for word in words}))
    difflib.get_close_matches("sequence", words)
    zlib.compress(tree.encode())
    compile(source, "source", "exec")
