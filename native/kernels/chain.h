// Several elementwise operations as one kernel, and the same as the epilogue of a heavier one.
#pragma once

#include <optional>

#include "kernels/elementwise.h"

namespace danlu {

struct Link {
  std::string operation;    // "copy", or a name from the tables in elementwise/.
  Dtype dtype;              // In which it computes.
  std::vector<int> inputs;  // Values.
  Dtype result;             // To which it rounds, just as if it were stored.
};

// The values are numbered: first the inputs, and then the results of the links. An output may be the very same
// elements as any input.
struct Chain {
  std::vector<Operand> inputs;
  std::vector<Link> links;
  std::vector<std::pair<int, Operand>> outputs;
};

// A floating-point value, summed over the dimensions along which the dense `output` has the stride 0, and divided.
struct Total {
  int value;
  Operand output;
  double divisor;
};

// The last dimension is walked fastest.
KernelPtr make_chain(const Chain& chain, const std::vector<int64_t>& shape, const std::optional<Total>& total);

// What follows a kernel whose first output is dense, and is seen as a matrix:
//
//   y = tail(clamp(relu(y * scale + shift + residual), low, high))
//
// All but the tail happens before y is stored, and only for float32 and float64. The scale and the shift have an entry
// for each column, and a scale needs a shift. The residual is laid out like y, and the bounds are numbers. The tail
// finds y among its inputs. Its tensors have two strides, of which the first is 1 for one that is laid out like y, and
// the second for a row.
struct EpiloguePlan {
  std::vector<int> arguments;                                      // The places of the kernel's own.
  int scale = -1, shift = -1, residual = -1, low = -1, high = -1;  // Places among the arguments, or -1.
  bool relu = false;
  Chain tail;
};

bool takes_epilogue(const Kernel& kernel);

// `kernel` must take an epilogue.
KernelPtr make_with_epilogue(std::shared_ptr<const Kernel> kernel, const EpiloguePlan& plan);

}  // namespace danlu
