// What other bindings may ask of a `Kernel` object.
#pragma once

#include "bindings/objects.h"

namespace danlu::python {

// Taking the GIL back from a busy thread can cost milliseconds, so only work of tens of microseconds lets it go.
inline constexpr int64_t kCostThatReleasesGil = 1 << 18;

// `object` must be of `kernel_type`.
const Kernel* kernel_of(PyObject* object);

// Reads Memory, a real number or None.
bool read_argument(PyObject* object, size_t position, Argument& argument);

}  // namespace danlu::python
