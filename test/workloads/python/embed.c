// A program that runs a script through libpython.
#include <Python.h>

int main(int argc, char **argv) { return Py_BytesMain(argc, argv); }
