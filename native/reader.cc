// Checks what an environment gives, and stores it in arrays of [T, N, ...].
//
// It never explains a fault. It only declines whatever is not plainly right, and Python then reads that.

#include "reader.h"

#include <cmath>

#include "objects.h"

namespace tolman {
namespace {

constexpr double kLargestWhole = 0x1p53;  // A double holds every whole number below this.

struct Place {
  Size time, row;
};

struct NumPyTypes {
  Owned array, scalar;
};

class Form {
 public:
  virtual ~Form() = default;
  virtual bool read(PyObject* value, Place place) = 0;
};

std::unique_ptr<Form> form_of(PyObject* description, const NumPyTypes& types);

class Numbers : public Form {
 public:
  Numbers(PyObject* target, PyObject* offsets, PyObject* least, PyObject* most, PyObject* groups,
          const NumPyTypes& types)
      : types_(types),
        target_(target, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | PyBUF_WRITABLE),
        shape_(target_.shape()),
        offsets_(View(offsets).records<double>()),
        least_(View(least).records<double>()),
        most_(View(most).records<double>()),
        groups_(View(groups).records<Size>()),
        numbers_(offsets_.size()) {
    const Size count = numbers_.size();
    require(shape_.size() >= 2 && target_.has_numbers() && target_.size() == shape_[0] * shape_[1] * count &&
                least_.size() == numbers_.size() && most_.size() == numbers_.size(),
            "The arrays of a form do not fit together.");
    Size first = 0;
    for (const Size end : groups_) require(first <= end && end <= count, "A group is outside its numbers."), first = end;
  }

  bool read(PyObject* value, Place place) override {
    require(0 <= place.time && place.time < shape_[0] && 0 <= place.row && place.row < shape_[1],
            "A place is outside its array.");
    double* next = numbers_.data();
    if (!gather(value, 2, next) || !shift_and_check()) return false;
    const Size count = numbers_.size();
    target_.write(numbers_.data(), (place.time * shape_[1] + place.row) * count, count);
    return true;
  }

 private:
  // The numbers of a value that must have the target's shape from `axis` on.
  bool gather(PyObject* value, size_t axis, double*& next) const {
    const bool is_last = axis == shape_.size();
    if (PyFloat_Check(value)) return is_last && (*next++ = PyFloat_AsDouble(value), true);
    if (PyLong_CheckExact(value) || PyBool_Check(value)) {
      int overflows = 0;
      const double number = PyLong_AsLongLongAndOverflow(value, &overflows);
      return is_last && !overflows && std::abs(number) < kLargestWhole && (*next++ = number, true);
    }
    if (const bool is_list = PyList_CheckExact(value); is_list || PyTuple_CheckExact(value)) {
      if (is_last || PySequence_Size(value) != shape_[axis]) return false;
      for (Size i = 0; i < shape_[axis]; ++i) {
        PyObject* item = is_list ? PyList_GetItem(value, i) : PyTuple_GetItem(value, i);
        if (!item) throw PythonError();
        if (!gather(item, axis + 1, next)) return false;
      }
      return true;
    }
    const bool is_array = reinterpret_cast<PyObject*>(Py_TYPE(value)) == types_.array.get();
    const bool is_scalar = !is_array && PyObject_TypeCheck(value, reinterpret_cast<PyTypeObject*>(types_.scalar.get()));
    return (is_array || (is_scalar && is_last)) && gather_array(value, axis, next);
  }

  bool gather_array(PyObject* array, size_t axis, double*& next) const try {
    const View view(array);
    if (!view.has_numbers() || !view.has_shape(shape_, axis)) return false;
    double* first = next;
    view.read(first), next += view.size();
    return view.has_floats() || std::all_of(first, next, [](double x) { return std::abs(x) < kLargestWhole; });
  } catch (const PythonError&) {  // NumPy shows no buffer of dates, for example.
    if (!PyErr_ExceptionMatches(PyExc_ValueError)) throw;
    PyErr_Clear();
    return false;
  }

  bool shift_and_check() {
    bool fits = true;
    for (size_t i = 0; i < numbers_.size(); ++i) {
      numbers_[i] -= offsets_[i];
      fits &= (least_[i] <= numbers_[i]) & (numbers_[i] <= most_[i]);
    }
    if (!target_.has_floats())
      for (const double number : numbers_) fits = fits && number == double(Size(number));
    auto first = numbers_.begin();
    for (const Size end : groups_) {
      fits &= std::any_of(first, numbers_.begin() + end, [](double x) { return x != 0; });
      first = numbers_.begin() + end;
    }
    return fits;
  }

  const NumPyTypes& types_;
  View target_;
  std::vector<Size> shape_;
  std::vector<double> offsets_, least_, most_;
  std::vector<Size> groups_;
  std::vector<double> numbers_;
};

class Keys : public Form {
 public:
  Keys(PyObject* pairs, bool needs_all, const NumPyTypes& types) : needs_all_(needs_all) {
    for (Py_ssize_t i = 0; i < PyList_Size(pairs); ++i) {
      PyObject *key, *part;
      if (!PyArg_ParseTuple(PyList_GetItem(pairs, i), "OO", &key, &part)) throw PythonError();
      parts_.emplace_back(Owned(Py_NewRef(key)), form_of(part, types));
    }
  }

  bool read(PyObject* value, Place place) override {
    if (!PyDict_Check(value)) return false;
    for (const auto& [key, part] : parts_) {
      const int has_key = PySequence_Contains(value, key.get());
      if (has_key < 0) throw PythonError();
      if (has_key ? !part->read(own(PyObject_GetItem(value, key.get())).get(), place) : needs_all_) return false;
    }
    return true;
  }

 private:
  bool needs_all_;
  std::vector<std::pair<Owned, std::unique_ptr<Form>>> parts_;
};

class Items : public Form {
 public:
  Items(PyObject* parts, const NumPyTypes& types) {
    for (Py_ssize_t i = 0; i < PyList_Size(parts); ++i) parts_.push_back(form_of(PyList_GetItem(parts, i), types));
  }

  bool read(PyObject* value, Place place) override {
    if (!PyTuple_CheckExact(value) || size_t(PyTuple_Size(value)) != parts_.size()) return false;
    for (size_t i = 0; i < parts_.size(); ++i)
      if (!parts_[i]->read(PyTuple_GetItem(value, i), place)) return false;
    return true;
  }

 private:
  std::vector<std::unique_ptr<Form>> parts_;
};

// A description is a named tuple, and its class has the name of the form.
std::unique_ptr<Form> form_of(PyObject* description, const NumPyTypes& types) {
  const Owned name = own(PyType_GetName(Py_TYPE(description)));
  const auto is = [&](const char* kind) { return PyUnicode_CompareWithASCIIString(name.get(), kind) == 0; };
  require(PyTuple_Check(description) && (is("Numbers") || is("Keys") || is("Items")), "That is no form.");
  PyObject *parts, *target, *offsets, *least, *most, *groups, *list = reinterpret_cast<PyObject*>(&PyList_Type);
  int needs_all;
  if (is("Numbers") && PyArg_ParseTuple(description, "OOOOO", &target, &offsets, &least, &most, &groups))
    return std::make_unique<Numbers>(target, offsets, least, most, groups, types);
  if (is("Keys") && PyArg_ParseTuple(description, "O!p", list, &parts, &needs_all))
    return std::make_unique<Keys>(parts, needs_all, types);
  if (is("Items") && PyArg_ParseTuple(description, "O!", list, &parts)) return std::make_unique<Items>(parts, types);
  throw PythonError();
}

struct Reader {
  NumPyTypes types;
  std::unique_ptr<Form> form;
};

Reader* reader_in(PyObject* capsule) { return static_cast<Reader*>(PyCapsule_GetPointer(capsule, nullptr)); }

PyObject* call_reader(PyObject* capsule, PyObject* const* arguments, Py_ssize_t count) {
  return guarded([&] {
    require(count == 3, "A reader takes a value, a time and a row.");
    const Place place = {PyLong_AsSsize_t(arguments[1]), PyLong_AsSsize_t(arguments[2])};
    if (PyErr_Occurred()) throw PythonError();
    return PyBool_FromLong(reader_in(capsule)->form->read(arguments[0], place));
  });
}

PyMethodDef call_definition = {"reader", PyCFunction(reinterpret_cast<void (*)()>(call_reader)), METH_FASTCALL};

}  // namespace

PyObject* make_reader(PyObject*, PyObject* arguments) {
  PyObject *description, *array, *scalar;
  if (!PyArg_ParseTuple(arguments, "OO!O!", &description, &PyType_Type, &array, &PyType_Type, &scalar)) return nullptr;
  return guarded([&] {
    auto reader = std::make_unique<Reader>();
    reader->types = {Owned(Py_NewRef(array)), Owned(Py_NewRef(scalar))};
    reader->form = form_of(description, reader->types);
    const Owned capsule = own(PyCapsule_New(reader.get(), nullptr, [](PyObject* x) { delete reader_in(x); }));
    reader.release();
    return PyCFunction_New(&call_definition, capsule.get());
  });
}

}  // namespace tolman
