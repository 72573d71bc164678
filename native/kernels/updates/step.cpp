// Shares the parameters of one step among the threads.
#include "kernels/updates.h"
#include "kernels/updates/rules.h"
#include "runtime/threads.h"

namespace danlu {
namespace {

using namespace updates;

// Threads share the parameters in blocks, so an element meets the same instructions however the work is cut.
constexpr int64_t kBlock = 256;

template <class Rule>
class Update final : public Kernel {
 public:
  Update(const Parameters& parameters, Rule rule) : parameters_(parameters), rule_(rule) {
    for (const int64_t size : parameters.sizes) blocks_ += (size + kBlock - 1) / kBlock;
  }

  int64_t cost() const override { return blocks_ * kBlock * Rule::kCost; }

  void run(Arguments arguments) const override {
    const std::vector<int64_t>& sizes = parameters_.sizes;
    const auto entry = [&](size_t i) {
      return Entry{arguments, Rule::kNumbers + i, sizes.size(), parameters_.maximize,
                   parameters_.scalar_dtype == Dtype::Float64};
    };
    for (size_t i = 0; i < sizes.size(); ++i) Rule::before(entry(i));
    parallel_for(blocks_, 131072 / (kBlock * Rule::kCost), [&](int64_t first_block, int64_t last_block) {
      // Counted from the start of parameter i, as if each were padded to whole blocks.
      int64_t begin = first_block * kBlock, end = last_block * kBlock;
      for (size_t i = 0; end > 0; ++i) {
        const int64_t from = begin > 0 ? begin : 0, to = end < sizes[i] ? end : sizes[i];
        if (from < to && parameters_.dtype == Dtype::Float32) rule_.template update<float>(entry(i), from, to);
        if (from < to && parameters_.dtype == Dtype::Float64) rule_.template update<double>(entry(i), from, to);
        const int64_t padded = (sizes[i] + kBlock - 1) / kBlock * kBlock;
        begin -= padded, end -= padded;
      }
    });
    for (size_t i = 0; i < sizes.size(); ++i) Rule::after(entry(i));
  }

 private:
  Parameters parameters_;
  Rule rule_;
  int64_t blocks_ = 0;
};

}  // namespace

KernelPtr make_update(std::string_view rule, const Parameters& parameters, bool first_option, bool second_option) {
  for (const Dtype dtype : {parameters.dtype, parameters.scalar_dtype}) {
    if (dtype != Dtype::Float32 && dtype != Dtype::Float64) return nullptr;
  }
  const auto make = [&]<class R>(R own) -> KernelPtr { return std::make_unique<Update<R>>(parameters, own); };
  if (rule == "sgd_update") return make(Sgd{{}, first_option, second_option});
  if (rule == "adam_update") return make(Adam{{}, first_option, second_option});
  if (rule == "rmsprop_update") return make(Rmsprop{{}, first_option, second_option});
  if (rule == "nadam_update") return make(Nadam{{}, first_option});
  if (rule == "radam_update") return make(Radam{{}, first_option});
  if (rule == "adamax_update") return make(Adamax{});
  if (rule == "adagrad_update") return make(Adagrad{});
  if (rule == "adadelta_update") return make(Adadelta{});
  if (rule == "asgd_update") return make(Asgd{});
  if (rule == "rprop_update") return make(Rprop{});
  throw std::invalid_argument("update: no such rule");
}

}  // namespace danlu
