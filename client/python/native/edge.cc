#include "client/python/native/edge.h"

#include <unistd.h>

#include <exception>

#include "absl/cleanup/cleanup.h"
#include "client/transport/interruption.h"

namespace sherwood::python {
namespace {

// Python ends a daemon thread that asks for the GIL as the process exits, by
// unwinding it. That would abort in nanobind's frames, so it stops here.
void TakeGil(PyThreadState* thread) {
  absl::Cleanup stop = [] {
    while (true) pause();
  };
  PyEval_RestoreThread(thread);
  std::move(stop).Cancel();
}

// A thread's time without the GIL. A signal handler's calls nest in it.
struct Released {
  Released() : outer(std::exchange(current, this)) {}
  Released(const Released&) = delete;
  ~Released() {
    current = outer;
    TakeGil(thread);
  }

  static inline thread_local Released* current = nullptr;
  Released* const outer;
  PyThreadState* const thread = PyEval_SaveThread();
  std::exception_ptr raised;
  bool ended_a_wait = false;
};

}  // namespace

nb::object Text(absl::string_view text) {
  return nb::bytes(text.data(), text.size())
      .attr("decode")("utf-8", "backslashreplace");
}

nb::object ErrorOf(const absl::Status& status) {
  if (status.ok()) return nb::none();
  return nb::module_::import_("sherwood._errors")
      .attr("error_of")(absl::StatusCodeToString(status.code()),
                        Text(status.message()));
}

void Raise(const absl::Status& status) {
  const nb::object error = ErrorOf(status);
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

void RaiseMustBe(const char* name, const std::string& expected,
                 nb::handle value) {
  const nb::object shown = nb::module_::import_("reprlib").attr("repr")(value);
  Raise(Invalid(name, " must be ", expected, ", not ", nb::str(shown).c_str()));
}

void WithoutGil(absl::FunctionRef<void()> work) {
  std::exception_ptr raised;
  {
    Released released;
    // Only one wait is ended, so that a save can still be cancelled after it.
    const internal::Interruption interruption([&] {
      WithGil([] {
        if (PyErr_CheckSignals() != 0) throw nb::python_error();
        nb::module_::import_("sherwood._patience").attr("check")();
      });
      return released.raised && !std::exchange(released.ended_a_wait, true);
    });
    work();
    raised = std::move(released.raised);
  }
  if (raised) std::rethrow_exception(raised);
}

void WithGil(absl::FunctionRef<void()> work) {
  Released& released = *Released::current;
  if (released.raised) return;
  TakeGil(released.thread);
  try {
    work();
  } catch (const nb::python_error&) {
    released.raised = std::current_exception();
  }
  PyEval_SaveThread();
}

}  // namespace sherwood::python
