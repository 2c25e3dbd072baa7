// An interpreter as a Python function from NumPy arrays to new NumPy arrays.

#include "program.h"

#include <deque>

#include "interpreter.h"
#include "objects.h"

namespace tolman {
namespace {

// Where an array goes in the memory, or comes from.
struct Port {
  Size address, size;
  std::vector<Size> shape;
  Owned example;
};

struct Program {
  std::deque<View> weights;
  std::unique_ptr<Interpreter> interpreter;
  std::vector<Port> inputs, outputs;
  Owned copy = own(PyUnicode_InternFromString("copy"));

  // From a list of (address, array).
  std::vector<Port> ports(PyObject* pairs) const {
    std::vector<Port> found;
    for (Py_ssize_t i = 0; i < PyList_Size(pairs); ++i) {
      Py_ssize_t address;
      PyObject* array;
      if (!PyArg_ParseTuple(PyList_GetItem(pairs, i), "nO", &address, &array)) throw PythonError();
      const View view(array);
      require(interpreter->holds(address, view.size()), "An array is outside the memory.");
      found.push_back({address, view.size(), view.shape(), Owned(Py_NewRef(array))});
    }
    return found;
  }

  // Nothing from the first read to the last write runs Python code, so threads may share a program.
  PyObject* call(PyObject* const* arguments, Size count) {
    require(count == Size(inputs.size()), "A program was given the wrong number of arrays.");
    Owned results = own(PyTuple_New(outputs.size()));
    for (size_t i = 0; i < outputs.size(); ++i)
      PyTuple_SetItem(results.get(), i,
                      own(PyObject_CallMethodObjArgs(outputs[i].example.get(), copy.get(), nullptr)).release());
    double* memory = interpreter->memory.data();
    for (Size i = 0; i < count; ++i) {
      const Port& port = inputs[i];
      const View view(arguments[i]);
      require(view.has_shape(port.shape), "A program was given an array of the wrong shape.");
      view.read(memory + port.address);
    }
    interpreter->run();
    for (size_t i = 0; i < outputs.size(); ++i) {
      const View view(PyTuple_GetItem(results.get(), i), PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | PyBUF_WRITABLE);
      require(view.size() == outputs[i].size, "A result has the wrong size.");
      view.write(memory + outputs[i].address, 0, view.size());
    }
    return results.release();
  }
};

Program* program_in(PyObject* capsule) { return static_cast<Program*>(PyCapsule_GetPointer(capsule, nullptr)); }

PyObject* call_program(PyObject* capsule, PyObject* const* arguments, Py_ssize_t count) {
  return guarded([&] { return program_in(capsule)->call(arguments, count); });
}

PyMethodDef call_definition = {"program", PyCFunction(reinterpret_cast<void (*)()>(call_program)), METH_FASTCALL};

}  // namespace

PyObject* bind_program(PyObject*, PyObject* arguments) {
  PyObject *code, *indices, *constants, *weights, *inputs, *outputs, *list = reinterpret_cast<PyObject*>(&PyList_Type);
  Py_ssize_t size;
  if (!PyArg_ParseTuple(arguments, "OOnO!O!O!O!", &code, &indices, &size, list, &constants, list, &weights, list,
                        &inputs, list, &outputs))
    return nullptr;
  return guarded([&] {
    auto program = std::make_unique<Program>();
    std::vector<Matrix> matrices;
    for (Py_ssize_t i = 0; i < PyList_Size(weights); ++i)
      matrices.push_back(program->weights.emplace_back(PyList_GetItem(weights, i)).matrix());
    program->interpreter = std::make_unique<Interpreter>(size, View(code).records<Instruction>(),
                                                         View(indices).records<std::int32_t>(), matrices);
    for (const Port& port : program->ports(constants))
      View(port.example.get()).read(program->interpreter->memory.data() + port.address);
    program->inputs = program->ports(inputs), program->outputs = program->ports(outputs);
    const Owned capsule = own(PyCapsule_New(program.get(), nullptr, [](PyObject* x) { delete program_in(x); }));
    program.release();
    return PyCFunction_New(&call_definition, capsule.get());
  });
}

}  // namespace tolman
