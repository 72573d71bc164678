#include <stdexcept>

#include "kernels/products.h"
#include "kernels/products/gemm.h"
#include "kernels/products/microkernel.h"
#include "runtime/threads.h"

namespace danlu {
namespace {

using namespace products;

// For a matrix that is done before a tile could be set up.
template <class S>
DANLU_INLINE void multiply_tiny(const Product<S>& p) {
  if constexpr (!kNarrow<S>) {
    if (p.b.column_stride == 1 && p.n > 1 && p.n <= simd::kLanes<S>) {
      for (int64_t i = 0; i < p.m; ++i) {
        simd::Vec<S> sum{};
        for (int64_t k = 0; k < p.k; ++k) {
          sum = simd::fma(simd::broadcast(*p.a.at(i, k)), simd::load_partial(p.b.at(k, 0), p.n), sum);
        }
        simd::store_partial(p.c + i * p.c_stride, sum, p.n);
      }
      return;
    }
  }
  for (int64_t i = 0; i < p.m; ++i) {
    for (int64_t j = 0; j < p.n; ++j) {
      Compute<S> sum{};
      for (int64_t k = 0; k < p.k; ++k) {
        asm("" : "+r"(k));  // Nor could a vector loop.
        sum += simd::read_one(p.a.at(i, k)) * simd::read_one(p.b.at(k, j));
      }
      kNarrow<S> ? write_one(p.rounded + i * p.c_stride + j, sum) : write_one(p.c + i * p.c_stride + j, sum);
    }
  }
}

template <class S>
class BatchedProduct final : public Producing<> {
  using T = Compute<S>;

 public:
  BatchedProduct(const MatrixProduct& shape, bool packed) : shape_(shape), packed_(packed) {
    for (const int64_t size : shape.batch) count_ *= size;
  }

  void produce(Arguments arguments, const Finish& finish) const override {
    const Widened<S> bias(arguments.size() > 3 ? arguments[2].as<S>() : nullptr, shape_.n);
    const Epilogue<T> epilogue{bias.data(), Head<T>(finish), finish.tail};
    // A small matrix costs its set-up and its padding to a whole tile, whatever its size.
    const int64_t threads = threads_for(count_ * (1.0 * (shape_.m + 4) * (shape_.n + 8) * shape_.k + 4096));
    const bool tiny = count_ > 1 && epilogue.empty() && 1.0 * shape_.m * shape_.n * (shape_.k + 2) <= 160;
    if (count_ == 1 || (!tiny && count_ < 4 * threads && count_ % threads != 0)) {
      for (int64_t index = 0; index < count_; ++index) multiply(product_at(index, arguments, epilogue));
      return;
    }
    parallel_for(count_, std::max<int64_t>(count_ / threads, 1), [&](int64_t begin, int64_t end) {
      // Within the last dimension of the batch, the next tiny product is found by three additions.
      const size_t last = shape_.batch.size() - 1;
      while (tiny && begin < end) {
        Product<S> p = product_at(begin, arguments, epilogue);
        for (const int64_t stop = std::min(end, round_up(begin + 1, shape_.batch[last])); begin < stop; ++begin) {
          multiply_tiny(p);
          p.a.data += shape_.a_strides[last], p.b.data += shape_.b_strides[last];
          kNarrow<S> ? void(p.rounded += p.m * p.n) : void(p.c += p.m * p.n);
        }
      }
      for (int64_t index = begin; index < end; ++index) multiply_serial(product_at(index, arguments, epilogue));
    });
  }

  int64_t cost() const override { return count_ * shape_.m * shape_.n * (shape_.k / 16 + 1); }

 private:
  Product<S> product_at(int64_t index, Arguments arguments, const Epilogue<T>& epilogue) const {
    const auto& [dtype, batch, m, n, k, a_strides, b_strides] = shape_;
    const size_t rank = batch.size();
    const int64_t offset = index * m * n;
    Matrix<S> a{arguments[0].as<S>(), a_strides[rank], a_strides[rank + 1]};
    Matrix<S> b{arguments[1].as<S>(), b_strides[rank], b_strides[rank + 1]};
    for (size_t dim = rank; dim-- > 0;) {
      const int64_t outer = dim ? index / batch[dim] : 0, own = index - outer * batch[dim];
      a.data += own * a_strides[dim], b.data += own * b_strides[dim], index = outer;
    }
    Product<S> product{m, n, k, a, b, nullptr, n, false, epilogue.from(offset, 0)};
    if (packed_) product.packed_b = arguments[1].as<T>();
    kNarrow<S> ? void(product.rounded = arguments.back().as<S>() + offset)
               : void(product.c = arguments.back().as<T>() + offset);
    return product;
  }

  MatrixProduct shape_;
  bool packed_;
  int64_t count_ = 1;
};

template <class T>
class PackOperand final : public Kernel {
 public:
  explicit PackOperand(const MatrixProduct& shape) : shape_(shape) {}

  void run(Arguments arguments) const override {
    pack_operand<T>(arguments[1].as<Compute<T>>(), {arguments[0].as<T>(), shape_.b_strides[0], shape_.b_strides[1]},
                    shape_.k, shape_.n);
  }

  int64_t cost() const override { return shape_.k * shape_.n; }

 private:
  MatrixProduct shape_;
};

template <class T>
PackedWeight packed_product(const MatrixProduct& shape) {
  return {std::make_unique<PackOperand<T>>(shape), std::make_unique<BatchedProduct<T>>(shape, true),
          packed_size<T>(shape.k, shape.n) * static_cast<int64_t>(sizeof(Compute<T>))};
}

void check(const MatrixProduct& product) {
  const size_t rank = product.batch.size() + 2;
  if (product.a_strides.size() != rank || product.b_strides.size() != rank) {
    throw std::invalid_argument("matrix_product: each operand needs a stride for every batch dimension and two more");
  }
}

}  // namespace

KernelPtr make_matrix_product(const MatrixProduct& product) {
  check(product);
  return simd::make_for_floats<BatchedProduct>(product.dtype, product, false);
}

PackedWeight make_packed_product(const MatrixProduct& product) {
  check(product);
  if (!product.batch.empty() || !gains_from_packing(product.m, product.n, product.k)) return {};
  return for_stored_type(product.dtype, [&]<class S>(S) { return packed_product<S>(product); });
}

}  // namespace danlu
