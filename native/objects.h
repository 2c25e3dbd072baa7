// Python's objects, errors and arrays, as C++ uses them.
#pragma once

#include <Python.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "arithmetic.h"

namespace tolman {

struct PythonError {};  // Python already has the exception.

struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Owned = std::unique_ptr<PyObject, Release>;

inline Owned own(PyObject* object) {
  if (!object) throw PythonError();
  return Owned(object);
}

template <class Function>
PyObject* guarded(Function function) {
  try {
    return function();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_ValueError, "%s", error.what());
  }
}

// The numbers of an array. It keeps the array alive.
class View {
 public:
  explicit View(PyObject* array, int flags = PyBUF_RECORDS_RO) {
    if (PyObject_GetBuffer(array, &buffer_, flags) < 0) throw PythonError();
  }
  View(const View&) = delete;
  ~View() { PyBuffer_Release(&buffer_); }

  Size size() const { return buffer_.len / buffer_.itemsize; }
  std::vector<Size> shape() const { return {buffer_.shape, buffer_.shape + buffer_.ndim}; }
  // It leaves out the first `skipped` axes of `shape`.
  bool has_shape(const std::vector<Size>& shape, size_t skipped = 0) const {
    return std::equal(shape.begin() + skipped, shape.end(), buffer_.shape, buffer_.shape + buffer_.ndim);
  }
  // The letter of Python's `struct` module, or 0 if the type is not a plain one.
  char type() const { return buffer_.format[0] && !buffer_.format[1] ? buffer_.format[0] : 0; }
  bool has_floats() const { return type() == 'f' || type() == 'd'; }
  bool has_numbers() const { return type() && std::strchr("fd?bBhHiIlLqQ", type()); }

  Matrix matrix() const {
    require(buffer_.ndim == 2 && !std::strcmp(buffer_.format, "f") && PyBuffer_IsContiguous(&buffer_, 'C'),
            "A weight is not a dense matrix of float32.");
    return Matrix::dense(static_cast<const float*>(buffer_.buf), buffer_.shape[0], buffer_.shape[1]);
  }

  template <class Record>
  std::vector<Record> records() const {
    require(buffer_.len % sizeof(Record) == 0, "An array has the wrong length.");
    std::vector<Record> copy(buffer_.len / sizeof(Record));
    if (!copy.empty() && PyBuffer_ToContiguous(copy.data(), &buffer_, buffer_.len, 'C') < 0) throw PythonError();
    return copy;
  }

  void read(double* to) const {
    typed([&](auto* numbers) {
      using Number = std::remove_pointer_t<decltype(numbers)>;
      if (PyBuffer_IsContiguous(&buffer_, 'C')) return void(std::copy_n(numbers, size(), to));
      std::copy_n(records<Number>().begin(), size(), to);
    });
  }

  void write(const double* from, Size first, Size count) const {
    typed([&](auto* numbers) { std::copy_n(from, count, numbers + first); });
  }

 private:
  template <class Function>
  void typed(Function function) const {
    void* data = buffer_.buf;
    switch (type()) {
      case 'f': return function(static_cast<float*>(data));
      case 'd': return function(static_cast<double*>(data));
      case 'b': return function(static_cast<signed char*>(data));
      case '?':
      case 'B': return function(static_cast<unsigned char*>(data));
      case 'h': return function(static_cast<short*>(data));
      case 'H': return function(static_cast<unsigned short*>(data));
      case 'i': return function(static_cast<int*>(data));
      case 'I': return function(static_cast<unsigned*>(data));
      case 'l': return function(static_cast<long*>(data));
      case 'L': return function(static_cast<unsigned long*>(data));
      case 'q': return function(static_cast<long long*>(data));
      case 'Q': return function(static_cast<unsigned long long*>(data));
    }
    require(false, "An array has a type that the compiled code does not take.");
  }

  Py_buffer buffer_;
};

}  // namespace tolman
