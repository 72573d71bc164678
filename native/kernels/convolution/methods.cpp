#include "kernels/convolution/methods.h"

namespace danlu {

namespace {

using namespace convolution;

void check(const Convolution& c, Method method) {
  require(!c.widened || (c.dtype == Dtype::BFloat16 && (method == Method::Direct || method == Method::Mirrored)),
          "convolution: only the direct and mirrored methods on bfloat16 take widened images");
  require(c.groups > 0 && c.input.channels % c.groups == 0 && c.output.channels % c.groups == 0,
          "convolution: the groups must divide the channels");
  for (int dim = 0; dim < 3; ++dim) {
    require(c.kernel[dim] > 0 && c.stride[dim] > 0 && c.dilation[dim] > 0,
            "convolution: the kernel's size, the stride and the dilation must be positive");
  }
  require(method == Method::Direct || c.multiply_adds() > 0, "convolution: only the direct method takes empty tensors");
}

}  // namespace

KernelPtr make_convolution(const Convolution& c, Role role, Method method) {
  check(c, method);
  constexpr std::array makers{make_direct,  make_planar,   make_depthwise,       make_winograd,
                              make_scatter, make_mirrored, make_depthwise_planes};
  return makers[static_cast<int>(method)](c, role);
}

PackedWeight make_packed_convolution(const Convolution& c, Role role, Method method) {
  check(c, method);
  if (role == Role::Weight) return {};
  if (method == Method::Winograd) return make_packed_winograd(c, role);
  return method == Method::Direct ? make_packed_direct(c, role) : PackedWeight{};
}

int64_t vector_bytes() { return simd::kVectorBytes; }

bool multiplies_pairs() { return paired<BFloat16>(); }

}  // namespace danlu
