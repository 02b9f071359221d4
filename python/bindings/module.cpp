// The extension tilecast._core. Each of the other files binds one part of src/.
#include <nanobind/nanobind.h>

#include <cstring>

#include "bindings.h"
#include "support/error.h"

namespace nb = nanobind;

namespace tilecast {
namespace {

const char* class_name(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Model:
      return "ModelError";
    case ErrorKind::Unsupported:
      return "UnsupportedError";
    case ErrorKind::Target:
      return "TargetError";
    case ErrorKind::Input:
      return "InputError";
    case ErrorKind::File:
      return "FileError";
    case ErrorKind::Capacity:
      return "CapacityError";
    case ErrorKind::Hazard:
      return "HazardError";
    case ErrorKind::Run:
      return "RunError";
  }
  return "Error";
}

// A message may quote a path or a name that is not UTF-8.
void set_error(const char* name, const char* message) {
  const auto length = static_cast<Py_ssize_t>(std::strlen(message));
  const nb::object text = nb::steal(PyUnicode_DecodeUTF8(message, length, "backslashreplace"));
  PyErr_SetObject(nb::module_::import_("tilecast._errors").attr(name).ptr(), text.ptr());
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    set_error(class_name(error.kind()), error.what());
  } catch (const InternalError& error) {
    set_error("InternalError", error.what());
  }
}

}  // namespace
}  // namespace tilecast

NB_MODULE(_core, module) {
  // What a forked child inherits, and what a cycle of references holds at exit, would be reported to the user.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(tilecast::translate);
  module.attr("version") = TILECAST_VERSION;
  tilecast::bind_graph(module);
  tilecast::bind_rewriting(module);
  tilecast::bind_target(module);
  tilecast::bind_executable(module);
  tilecast::bind_runtime(module);
  tilecast::bind_profiler(module);
  tilecast::bind_serving(module);
  tilecast::bind_simulation(module);
  tilecast::bind_stack(module);
  tilecast::bind_compiler(module);
}
