#include <algorithm>

#include "kernels/chain/interpreter.h"
#include "kernels/chain/producer.h"

namespace danlu {

template <class T>
void Head<T>::apply(T* corner, int64_t stride, int64_t rows, int64_t columns) const {
  const Head head = *this;  // A copy that no store can alias.
  for (int64_t row = 0; row < rows * stride; row += stride) {
    simd::for_each_vector<T>(columns, [&](int64_t j, int64_t count) DANLU_ALWAYS {
      simd::write(corner + row + j, head(simd::read(corner + row + j, count), row + j, j, count), count);
    });
  }
}

template <class T>
void Head<T>::store(const simd::Vec<T>* values, std::span<const int64_t> rows, T* output, int64_t column,
                    int64_t count) const {
  const Head head = *this;
  const auto store_all = [&](int64_t lanes) DANLU_ALWAYS {
    for (const int64_t row : rows) {
      if (row >= 0) simd::write(output + row + column, head(*values, row + column, column, lanes), lanes);
      ++values;
    }
  };
  count == simd::kLanes<T> ? store_all(simd::kLanes<T>) : store_all(count);
}

template struct Head<float>;
template struct Head<double>;

namespace {

using namespace chain;

// A chain with the arguments of one call. All threads share it.
class BoundTail final : public Tail {
 public:
  BoundTail(const Interpreter& interpreter, Arguments arguments)
      : interpreter_(interpreter), arguments_(arguments), block_(interpreter.block_size(0)) {
    for (const auto& [slot, port] : interpreter.inputs) {
      if (port.access == Port::Access::Number) {
        port.read_number(arguments, splats_[slot]);
      } else if (!advances(port)) {
        splats_[slot].fill_from(arguments[port.argument].pointer, port.size);
      }
      by_columns_ |= port.column_stride != 0;
    }
  }

  void apply(int64_t offset, int64_t column, int64_t stride, int64_t rows, int64_t columns) const override {
    if (stride == columns && !by_columns_) columns *= std::exchange(rows, 1);
    Workspace space;
    interpreter_.prepare(space, block_);
    for (; rows > 0; --rows, offset += stride) {
      for (int64_t j = 0; j < columns; j += block_) {
        for (const auto* ends : {&interpreter_.inputs, &interpreter_.outputs}) {
          for (const auto& [slot, port] : *ends) {
            const int64_t index = (port.row_stride ? offset : column) + j;
            space.slots[slot] =
                advances(port) ? Stream{arguments_[port.argument].as<char>() + index * port.size, Stream::kAdvancing}
                               : Stream{splats_[slot].bytes, Stream::kRepeating};
          }
        }
        interpreter_.run(space.slots, std::min(block_, columns - j));
      }
    }
  }

 private:
  static bool advances(const Port& port) { return port.row_stride || port.column_stride; }

  const Interpreter& interpreter_;
  Arguments arguments_;
  int64_t block_;
  bool by_columns_ = false;
  Splat splats_[kMostSlots];
};

class WithEpilogue final : public Kernel {
 public:
  WithEpilogue(std::shared_ptr<const Kernel> kernel, const EpiloguePlan& plan)
      : kernel_(std::move(kernel)),
        producer_(dynamic_cast<const Producer*>(kernel_.get())),
        plan_(plan),
        tail_(plan.tail, 2) {
    if (!producer_ || plan.arguments.size() > kMostArguments) {
      throw std::invalid_argument("this kernel takes no epilogue");
    }
  }

  int64_t cost() const override { return kernel_->cost(); }

  void run(Arguments arguments) const override {
    const auto given = [&](int place) { return place < 0 ? Argument{} : arguments[place]; };
    Argument own[kMostArguments];
    std::transform(plan_.arguments.begin(), plan_.arguments.end(), own, given);
    const BoundTail tail(tail_, arguments);
    producer_->produce(
        {own, plan_.arguments.size()},
        {given(plan_.scale).pointer, given(plan_.shift).pointer, given(plan_.residual).pointer, plan_.relu,
         plan_.low >= 0, given(plan_.low).real, given(plan_.high).real, tail_.outputs.empty() ? nullptr : &tail});
  }

 private:
  static constexpr size_t kMostArguments = 12;

  std::shared_ptr<const Kernel> kernel_;
  const Producer* producer_;
  EpiloguePlan plan_;
  Interpreter tail_;
};

}  // namespace

bool takes_epilogue(const Kernel& kernel) { return dynamic_cast<const Producer*>(&kernel) != nullptr; }

KernelPtr make_with_epilogue(std::shared_ptr<const Kernel> kernel, const EpiloguePlan& plan) {
  return std::make_unique<WithEpilogue>(std::move(kernel), plan);
}

}  // namespace danlu
