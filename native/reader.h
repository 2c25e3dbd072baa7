#pragma once

#include <Python.h>

namespace tolman {

// From a form that kernels/reading.py has described, and NumPy's types of an array and of a scalar.
PyObject* make_reader(PyObject*, PyObject* arguments);

}  // namespace tolman
