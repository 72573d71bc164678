#include "kernels/transfers.h"
#include "runtime/threads.h"

namespace danlu {
namespace {

constexpr int64_t kGrain = 1 << 14;  // elements of each strand
constexpr size_t kMostStrands = 4;

template <class T, size_t kStrands>
void weave_strands(const void* const* strands, void* target, int64_t begin, int64_t end) {
  const T* from[kStrands];
  for (size_t k = 0; k < kStrands; ++k) from[k] = static_cast<const T*>(strands[k]);
  T* __restrict to = static_cast<T*>(target);
  for (int64_t i = begin; i < end; ++i) {  // The compiler finds the shuffles.
    for (size_t k = 0; k < kStrands; ++k) to[i * kStrands + k] = from[k][i];
  }
}

template <class T>
class Weave final : public Kernel {
 public:
  explicit Weave(std::vector<Transfer> strands) : strands_(std::move(strands)) {}

  int64_t cost() const override { return strands_[0].shape[0] * strands_.size(); }

  void run(Arguments arguments) const override {
    const void* strands[kMostStrands];
    const size_t count = strands_.size();
    for (size_t k = 0; k < count; ++k) {
      strands[k] = arguments[strands_[k].table.position].as<T>() + strands_[k].table.offset;
    }
    const auto weave = count == 2 ? weave_strands<T, 2> : count == 3 ? weave_strands<T, 3> : weave_strands<T, 4>;
    T* target = arguments[strands_[0].plain.position].as<T>();
    parallel_for(strands_[0].shape[0], kGrain, [&](int64_t begin, int64_t end) { weave(strands, target, begin, end); });
  }

 private:
  std::vector<Transfer> strands_;
};

bool are_strands(const std::vector<Transfer>& transfers) {
  const int64_t count = transfers.size();
  bool are = count > 1 && transfers.size() <= kMostStrands;
  for (int64_t k = 0; are && k < count; ++k) {
    const Transfer& own = transfers[k];
    are = own.shape.size() == 1 && own.shape == transfers[0].shape && own.indices.empty() &&
          own.table.strides[0] == 1 && own.plain.strides[0] == count && own.plain.offset == k &&
          own.plain.position == transfers[0].plain.position;
  }
  return are;
}

}  // namespace

KernelPtr make_weave(int64_t itemsize, const std::vector<Transfer>& transfers) {
  if (!are_strands(transfers)) return nullptr;
  if (itemsize == 4) return std::make_unique<Weave<uint32_t>>(transfers);
  return itemsize == 8 ? std::make_unique<Weave<uint64_t>>(transfers) : nullptr;
}

}  // namespace danlu
