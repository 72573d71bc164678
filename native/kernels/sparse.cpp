#include "kernels/sparse.h"

#include <cstring>
#include <stdexcept>
#include <string>

#include "runtime/threads.h"
#include "simd/windows.h"

namespace danlu {
namespace {

using namespace simd;

constexpr int64_t kWorkPerThread = 1 << 16;

[[noreturn]] void refuse(int64_t index, int64_t size) {
  throw std::out_of_range("index " + std::to_string(index) + " is out of bounds for a dimension of size " +
                          std::to_string(size) + ".");
}

class EntryKernel : public Kernel {
 public:
  explicit EntryKernel(const SparseShape& shape) : shape_(shape) {}

  int64_t cost() const override { return (shape_.entries + shape_.rows) * (shape_.width + 4); }

 protected:
  void check(int64_t row, int64_t column) const {
    if (row < 0 || row >= shape_.rows) refuse(row, shape_.rows);
    if (column < 0 || column >= shape_.columns) refuse(column, shape_.columns);
  }

  int64_t grain(int64_t items) const { return items / (cost() / kWorkPerThread + 1) + 1; }

  SparseShape shape_;
};

template <class T>
class SparseProduct final : public EntryKernel {
 public:
  SparseProduct(const SparseShape& shape, bool even) : EntryKernel(shape), even_(even) {}

  void run(Arguments arguments) const override {
    const int64_t *rows = even_ ? nullptr : arguments[0].as<int64_t>(), *columns = arguments[1].as<int64_t>();
    const int64_t width = shape_.width;
    if (shape_.rows == 0 || width == 0) {
      for (int64_t entry = 0; entry < shape_.entries; ++entry) check(even_ ? 0 : rows[entry], columns[entry]);
      return;
    }
    parallel_for(shape_.rows, grain(shape_.rows), [&](int64_t begin, int64_t end) {
      std::memset(arguments[4].as<T>() + begin * width, 0, (end - begin) * width * sizeof(T));
      if (even_) {
        const int64_t each = shape_.entries / shape_.rows;
        for (int64_t row = begin; row < end; ++row) add_to_row(arguments, row, row * each, (row + 1) * each);
        return;
      }
      // Each thread reads every index and takes the entries of its own rows, so the entries need no sorting.
      for (int64_t first = 0, last = 0; first < shape_.entries; first = last) {
        const int64_t row = rows[first];
        const auto differs = [&](int64_t at) { return any(load(rows + at) != row); };
        while (last + kLanes<int64_t> <= shape_.entries && !differs(last)) last += kLanes<int64_t>;
        while (last < shape_.entries && rows[last] == row) ++last;
        if (row < 0 || row >= shape_.rows || (row >= begin && row < end)) add_to_row(arguments, row, first, last);
      }
    });
  }

 private:
  DANLU_INLINE void add_to_row(Arguments arguments, int64_t row, int64_t first, int64_t last) const {
    const int64_t *columns = arguments[1].as<int64_t>(), width = shape_.width;
    for (int64_t entry = first; entry < last; ++entry) check(row, columns[entry]);
    const T *values = arguments[2].as<T>(), *x = arguments[3].as<T>();
    T* y = arguments[4].as<T>() + row * width;
    int64_t at = 0;
    for (; at + 8 * kLanes<T> <= width; at += 8 * kLanes<T>) {
      add_run<8>(columns, values, first, last, x + at, y + at, Window<T, true>{0, kLanes<T>});
    }
    for (; at + 4 * kLanes<T> <= width; at += 4 * kLanes<T>) {
      add_run<4>(columns, values, first, last, x + at, y + at, Window<T, true>{0, kLanes<T>});
    }
    for_each_window<T>(at, width, [&](auto window) __attribute__((always_inline)) {
      add_run<1>(columns, values, first, last, x, y, window);
    });
  }

  // Neighbouring entries of one row are summed in registers.
  template <int Vectors>
  DANLU_INLINE void add_run(const int64_t* columns, const T* values, int64_t first, int64_t last, const T* x, T* y,
                            auto window) const {
    constexpr int64_t kAhead = 12;
    const bool far = shape_.columns * shape_.width >= (1 << 19);  // The rows of a large table are drawn in early.
    Vec<T> sums[Vectors];
    for (int v = 0; v < Vectors; ++v) sums[v] = window.load(y + v * kLanes<T>);
    for (int64_t entry = first; entry < last; ++entry) {
      const T* source = x + columns[entry] * shape_.width;
      if (far && entry + kAhead < shape_.entries) {  // That column is not checked yet, but a prefetch cannot fault.
        const uintptr_t later = reinterpret_cast<uintptr_t>(x) + columns[entry + kAhead] * (shape_.width * sizeof(T));
        for (int at = 0; at < Vectors * kVectorBytes; at += 64) __builtin_prefetch(reinterpret_cast<void*>(later + at));
      }
      for (int v = 0; v < Vectors; ++v)
        sums[v] = fma(broadcast(values[entry]), window.load(source + v * kLanes<T>), sums[v]);
    }
    for (int v = 0; v < Vectors; ++v) window.store(y + v * kLanes<T>, sums[v]);
  }

  bool even_;
};

template <class T>
class SampledProduct final : public EntryKernel {
 public:
  using EntryKernel::EntryKernel;

  void run(Arguments arguments) const override {
    const int64_t *rows = arguments[0].as<int64_t>(), *columns = arguments[1].as<int64_t>(), width = shape_.width;
    parallel_for(shape_.entries, grain(shape_.entries), [&](int64_t begin, int64_t end) {
      for (int64_t entry = begin; entry < end; ++entry) {
        const int64_t row = rows[entry], column = columns[entry];
        check(row, column);
        const T *a = arguments[2].as<T>() + row * width, *b = arguments[3].as<T>() + column * width;
        Vec<T> sum{};
        for_each_window<T>(0, width, [&](auto window) { sum = fma(window.load(a), window.load(b), sum); });
        arguments[4].as<T>()[entry] = reduce_sum(sum);
      }
    });
  }
};

template <template <class> class Product>
KernelPtr make_for(Dtype dtype, const auto&... settings) {
  if (dtype == Dtype::Float32) return std::make_unique<Product<float>>(settings...);
  return dtype == Dtype::Float64 ? std::make_unique<Product<double>>(settings...) : nullptr;
}

}  // namespace

KernelPtr make_sparse_product(Dtype dtype, const SparseShape& shape, bool even) {
  return make_for<SparseProduct>(dtype, shape, even);
}

KernelPtr make_sampled_product(Dtype dtype, const SparseShape& shape) { return make_for<SampledProduct>(dtype, shape); }

}  // namespace danlu
