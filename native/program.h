#pragma once

#include <Python.h>

namespace tolman {

// bind(code, indices, size, constants, weights, inputs, outputs). kernels/program.py describes these.
PyObject* bind_program(PyObject*, PyObject* arguments);

}  // namespace tolman
