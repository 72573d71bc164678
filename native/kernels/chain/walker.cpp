// A chain over tensors of any strides. The last two dimensions are walked in tiles of at most one block.
#include <algorithm>

#include "kernels/chain/interpreter.h"
#include "runtime/memory.h"
#include "runtime/threads.h"
#include "simd/floats.h"

namespace danlu::chain {
namespace {

using Access = Port::Access;
using End = Interpreter::End;

constexpr int64_t kLongRow = 128;  // From here on a call for each row beats gathering rows anew for each tile.
constexpr int64_t kWorkPerThread = 49152;

int64_t pieces(int64_t whole, int64_t piece) { return (whole + piece - 1) / piece; }

struct Place {
  int64_t plane, row, column;
};

template <class T>
double sum_of(const T* values, int64_t count) {
  constexpr int64_t lanes = simd::kLanes<T>;
  simd::Vec<T> sums[4] = {};
  int64_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    for (int v = 0; v < 4; ++v) sums[v] += simd::load(values + i + v * lanes);
  }
  for (; i < count; i += lanes) sums[0] += simd::read(values + i, std::min(lanes, count - i));
  return simd::reduce_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// Adds a dense tile to the sums, which have the strides of `port`.
template <class T>
void add_tile(const T* values, int64_t rows, int64_t columns, double* sums, const Port& port) {
  const int64_t step = port.column_stride;
  if (step == 0 && port.row_stride == 0) columns *= std::exchange(rows, 1);
  for (; rows > 0; --rows, values += columns, sums += port.row_stride) {
    if (step == 0) {
      *sums += sum_of(values, columns);
    } else if (step == 1) {
      for (int64_t j = 0; j < columns; ++j) sums[j] += values[j];
    } else {
      for (int64_t j = 0; j < columns; ++j) sums[j * step] += values[j];
    }
  }
}

// Adds tiles to sums in double. Some that follow each other into the same sums are first added up as they are.
class Adder {
 public:
  // `memory` has room for a tile.
  Adder(const Port& port, Dtype dtype, char* memory) : port_(port), wide_(dtype == Dtype::Float64), memory_(memory) {}

  void add(const void* values, int64_t rows, int64_t columns, double* sums) {
    if (held_ == kMostHeld || sums != sums_ || rows != rows_ || columns != columns_) flush();
    const bool repeats = sums == sums_ && (port_.column_stride != 0 || port_.row_stride != 0);
    sums_ = sums, rows_ = rows, columns_ = columns;
    if (!repeats) return add_now(values);
    wide_ ? hold(static_cast<const double*>(values)) : hold(static_cast<const float*>(values));
  }

  void flush() {
    if (std::exchange(held_, 0)) add_now(memory_);
  }

 private:
  static constexpr int kMostHeld = 32;

  template <class T>
  void hold(const T* values) {
    T* held = reinterpret_cast<T*>(memory_);
    if (held_++ == 0) return void(std::memcpy(held, values, rows_ * columns_ * sizeof(T)));
    simd::for_each_vector<T>(rows_ * columns_, [=](int64_t i, int64_t count) DANLU_ALWAYS {
      simd::write(held + i, simd::read(held + i, count) + simd::read(values + i, count), count);
    });
  }

  void add_now(const void* values) const {
    wide_ ? add_tile(static_cast<const double*>(values), rows_, columns_, sums_, port_)
          : add_tile(static_cast<const float*>(values), rows_, columns_, sums_, port_);
  }

  const Port& port_;
  bool wide_;
  char* memory_;
  double* sums_ = nullptr;
  int64_t rows_ = 0, columns_ = 0;
  int held_ = 0;
};

class Walker final : public Kernel {
 public:
  Walker(const Chain& chain, const std::vector<int64_t>& shape, const std::optional<Total>& total)
      : interpreter_(chain, shape.size(), total ? total->value : -1), outer_shape_(shape) {
    for (const int64_t size : shape) count_ *= size;
    if (count_ == 0) throw std::invalid_argument("chain: takes no empty tensors");
    for (int64_t* size : {&columns_, &rows_}) {
      if (outer_shape_.empty()) break;
      *size = outer_shape_.back();
      outer_shape_.pop_back();
    }
    for (const End& end : interpreter_.inputs) (end.port.access == Access::Number ? numbers_ : tensors_).push_back(end);
    inputs_ = tensors_.size();
    for (const End& end : interpreter_.outputs) tensors_.push_back(end);
    if (total) {
      total_.emplace(total->output, Dtype::Float64, shape.size(), true);
      divisor_ = total->divisor;
      for (size_t d = 0; d < shape.size(); ++d) sums_ *= total->output.strides[d] ? shape[d] : 1;
    }
    choose_tiles();
  }

  int64_t cost() const override { return count_ * std::max(interpreter_.cost, 1); }

  void run(Arguments arguments) const override {
    const int64_t threads = std::clamp<int64_t>(cost() / kWorkPerThread, 1, std::min<int64_t>(thread_count(), tiles_));
    if (total_) return run_with_total(arguments, threads);
    if (threads == 1) return walk(arguments, 0, tiles_, nullptr);
    parallel_for(tiles_, tiles_ / threads, [&](int64_t begin, int64_t end) { walk(arguments, begin, end, nullptr); });
  }

 private:
  // Where only the rows are summed, each thread takes whole ones. Otherwise it has all the sums to itself.
  void run_with_total(Arguments arguments, int64_t threads) const {
    const int64_t lines = tiles_ / column_tiles_;
    const bool apart = total_->column_stride == 0 && sums_ * columns_ == count_ && lines >= threads;
    const int64_t parts = apart ? threads : std::clamp<int64_t>(count_ / sums_ / 4, 1, threads);
    const int64_t copies = apart ? 1 : parts, unit = apart ? column_tiles_ : 1, stride = pieces(sums_, 16) * 16;
    const Scratch<double> sums(copies * stride);
    std::fill_n(sums.data(), sums.size(), 0.0);
    parallel_for(parts, 1, [&](int64_t first, int64_t last) {
      const auto start = [&](int64_t part) { return tiles_ / unit * part / parts * unit; };
      for (int64_t part = first; part < last; ++part) {
        walk(arguments, start(part), start(part + 1), &sums[part % copies * stride]);
      }
    });
    for (int64_t copy = 1; copy < copies; ++copy) {
      for (int64_t i = 0; i < sums_; ++i) sums[i] += sums[copy * stride + i];
    }
    for (int64_t i = 0; i < sums_; ++i) sums[i] /= divisor_;
    void* output = arguments[total_->argument].pointer;
    total_->cast ? total_->cast(sums.data(), output, sums_) : void(std::memcpy(output, sums.data(), sums_ * 8));
  }

  void choose_tiles() {
    bool transposed = false, gathered_anew = false;
    int irregular = 0;
    for (const auto& [slot, port] : tensors_) {
      transposed |= port.column_stride != 0 && port.column_stride != 1 && port.row_stride == 1;
      gathered_anew |= port.row_stride != 0 && (port.column_stride != 1 || port.row_stride != columns_);
      irregular += port.column_stride != 1 || (rows_ > 1 && port.row_stride != columns_);
    }
    const int64_t block = interpreter_.block_size(irregular + total_.has_value());
    if (transposed) {
      tile_columns_ = std::min(columns_, block / std::min<int64_t>(rows_, 16));
    } else {
      tile_columns_ = std::min(columns_, pieces(pieces(columns_, pieces(columns_, block)), 16) * 16);
    }
    const bool one_row = !transposed && (tile_columns_ < columns_ || (gathered_anew && columns_ >= kLongRow));
    tile_rows_ = one_row ? 1 : std::min(rows_, block / tile_columns_);
    row_tiles_ = pieces(rows_, tile_rows_);
    column_tiles_ = pieces(columns_, tile_columns_);
    tiles_ = count_ / (rows_ * columns_) * row_tiles_ * column_tiles_;

    for (size_t i = 0; i < tensors_.size(); ++i) {
      Port& port = tensors_[i].port;
      const bool dense_rows = tile_rows_ == 1 || (port.row_stride == columns_ && tile_columns_ == columns_);
      if (i < inputs_ && port.column_stride == 0 && (tile_rows_ == 1 || port.row_stride == 0)) {
        port.access = Access::Repeated;
      } else if (count_ > 1 && (port.column_stride != 1 || !dense_rows)) {
        port.access = Access::Staged;
      }
    }
  }

  // In elements.
  int64_t plane_offset(const Port& port, int64_t plane) const {
    int64_t offset = 0;
    for (size_t d = outer_shape_.size(); d-- > 0; plane /= outer_shape_[d]) {
      offset += plane % outer_shape_[d] * port.outer_strides[d];
    }
    return offset;
  }

  void walk(Arguments arguments, int64_t begin, int64_t end, double* sums) const {
    Workspace space;
    Splat splats[kMostSlots];
    char* planes[kMostSlots];
    const char* held[kMostSlots];  // Where a staged tile came from: a bias is staged only once.
    const size_t count = tensors_.size();
    const int64_t block = tile_rows_ * tile_columns_;
    char* spare = interpreter_.prepare(space, block);
    for (const auto& [slot, port] : numbers_) {
      port.read_number(arguments, splats[slot]);
      space.slots[slot] = {splats[slot].bytes, Stream::kRepeating};
    }
    for (const auto& [slot, port] : tensors_) {
      space.slots[slot] = {spare, Stream::kAdvancing};
      if (port.access == Access::Staged) spare += interpreter_.buffer_bytes(block);
      if (port.access == Access::Repeated) space.slots[slot] = {splats[slot].bytes, Stream::kRepeating};
    }

    Place at{begin / (column_tiles_ * row_tiles_), begin / column_tiles_ % row_tiles_ * tile_rows_,
             begin % column_tiles_ * tile_columns_};
    double* plane_sums = nullptr;
    std::optional<Adder> adder;
    if (sums) adder.emplace(*total_, interpreter_.summed_dtype, spare);
    const auto enter_plane = [&] {
      for (size_t i = 0; i < count; ++i) {
        const Port& port = tensors_[i].port;
        planes[i] = arguments[port.argument].as<char>() + plane_offset(port, at.plane) * port.size;
      }
      if (sums) plane_sums = sums + plane_offset(*total_, at.plane);
    };
    const auto offset = [&](const Port& port) { return at.row * port.row_stride + at.column * port.column_stride; };
    enter_plane();
    for (int64_t tile = begin, held_rows = 0, held_columns = 0; tile < end; ++tile, at.column += tile_columns_) {
      if (at.column >= columns_) at.column = 0, at.row += tile_rows_;
      if (at.row >= rows_) at.row = 0, ++at.plane, enter_plane();
      const int64_t rows = std::min(tile_rows_, rows_ - at.row),
                    columns = std::min(tile_columns_, columns_ - at.column);
      if (rows > held_rows || columns != held_columns) std::fill_n(held, inputs_, nullptr);
      held_rows = rows, held_columns = columns;
      const auto staged = [&](int slot) {
        return Tile{static_cast<char*>(const_cast<void*>(space.slots[slot].data)), columns, 1};
      };

      for (size_t i = 0; i < count; ++i) {
        const auto& [slot, port] = tensors_[i];
        char* corner = planes[i] + offset(port) * port.size;
        if (port.access == Access::Direct) {
          space.slots[slot].data = corner;
        } else if (i < inputs_ && std::exchange(held[i], corner) != corner) {
          port.access == Access::Repeated ? splats[slot].fill_from(corner, port.size)
                                          : port.copy(port.tile(corner), staged(slot), rows, columns);
        }
      }
      interpreter_.run(space.slots, rows * columns);
      for (size_t i = inputs_; i < count; ++i) {
        const auto& [slot, port] = tensors_[i];
        if (port.access != Access::Staged) continue;
        port.copy(staged(slot), port.tile(planes[i] + offset(port) * port.size), rows, columns);
      }
      if (sums) adder->add(space.slots[interpreter_.summed_slot].data, rows, columns, plane_sums + offset(*total_));
    }
    if (sums) adder->flush();
  }

  Interpreter interpreter_;
  std::vector<End> numbers_, tensors_;  // Of the tensors, the first `inputs_` are read and the others written.
  size_t inputs_;
  std::optional<Port> total_;
  double divisor_ = 1;
  std::vector<int64_t> outer_shape_;
  int64_t count_ = 1, rows_ = 1, columns_ = 1, sums_ = 1;
  int64_t tile_rows_ = 1, tile_columns_ = 1, row_tiles_ = 1, column_tiles_ = 1, tiles_ = 1;
};

}  // namespace
}  // namespace danlu::chain

namespace danlu {

KernelPtr make_chain(const Chain& chain, const std::vector<int64_t>& shape, const std::optional<Total>& total) {
  return std::make_unique<chain::Walker>(chain, shape, total);
}

}  // namespace danlu
