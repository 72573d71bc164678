// Walks the last two dimensions in tiles and runs one loop on each. An operand whose part of a tile is not a plain
// array of the loop's dtype is staged through a buffer in L1: gathered, transposed, broadcast or cast.
#include "kernels/elementwise/port.h"
#include "runtime/threads.h"

namespace danlu {
namespace {

using namespace elementwise;

constexpr int64_t kBlock = 2048;       // Elements of a tile that is staged.
constexpr int64_t kLongBlock = 16384;  // Elements of a tile that is not.
constexpr int64_t kShortRow = 256;     // Shorter rows are gathered, several into a tile.
constexpr int64_t kShortestRow = 64;   // From here on a call for each row beats gathering anew for each tile.
constexpr int64_t kTransposedRows = 32;
constexpr int64_t kCopiedSide = 128, kCopiedBlock = 32768;  // Of a tile that is only transposed.
constexpr int64_t kStretch = 32768;  // Elements that a backward walk takes forwards, for the sake of prefetchers.
constexpr int64_t kWorkPerThread = simd::kVectorBytes == 64 ? 49152 : 24576;

int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
int64_t pieces(int64_t whole, int64_t piece) { return (whole + piece - 1) / piece; }

// The size of equal parts of `whole`, near `limit` and in whole cache lines of floats.
int64_t even_part(int64_t whole, int64_t limit) {
  return smaller(whole, pieces(pieces(whole, pieces(whole, limit)), 16) * 16);
}

struct alignas(64) Buffer {
  char bytes[kBlock * 8];
};

using Access = Port::Access;

class Walker final : public Kernel {
 public:
  explicit Walker(const Elementwise& plan) : arity_(static_cast<int>(plan.inputs.size())), outer_shape_(plan.shape) {
    Signature signature = Signature::Uniform;
    if (plan.operation != "copy") {
      const Operation* operation = find_operation(plan.operation);
      loop_ = find_loop(operation, plan.dtype);
      if (loop_ == nullptr || operation->arity != arity_) {
        throw std::runtime_error("elementwise: no loop '" + plan.operation + "' for this dtype and number of inputs");
      }
      signature = operation->signature;
      element_cost_ = operation->cost;
    } else if (arity_ != 1 || plan.dtype != plan.output.dtype || element_size(plan.dtype) > 8) {
      throw std::runtime_error("elementwise: a copy takes one input, and works in the real dtype of its output");
    }
    for (const Operand& input : plan.inputs) {
      const bool is_condition = signature == Signature::Choice && ports_.empty();
      ports_.emplace_back(input, is_condition ? Dtype::Bool : plan.dtype, plan.shape.size(), false);
    }
    ports_.emplace_back(plan.output, signature == Signature::Predicate ? Dtype::Bool : plan.dtype, plan.shape.size(),
                        true);
    for (const int64_t size : plan.shape) count_ *= size;
    for (int64_t* size : {&columns_, &rows_}) {
      if (outer_shape_.empty()) break;
      *size = outer_shape_.back();
      outer_shape_.pop_back();
    }
    for (int i = 0; i <= arity_ && !outer_shape_.empty(); ++i) {
      const Port& port = ports_[i];
      if (port.access != Access::Number) plane_steps_[i] = port.outer_strides[outer_shape_.size() - 1] * port.size;
    }
    if (count_ > 0) choose_tiles();
  }

  int64_t cost() const override { return count_ * element_cost_; }

  void run(Arguments arguments) const override {
    if (single_call_) return run_once(arguments);
    if (count_ == 0) return;
    const int64_t planes = count_ / (rows_ * columns_), tiles = planes * row_tiles_ * column_tiles_;
    const int64_t stretch = pieces(kStretch, count_ / tiles);
    const bool backwards = tiles > 2 * stretch && turns_back(arguments);
    parallel_for(tiles, grain_, [&](int64_t begin, int64_t end) {
      for (; backwards && end - begin > stretch; end -= stretch) walk(arguments, end - stretch, end);
      walk(arguments, begin, end);
    });
  }

 private:
  // Other kernels run forwards, so the end of what they wrote is still in the cache, and they will want the start of
  // what is written here. A walk therefore runs backwards, unless it reads what a backward walk has just touched.
  bool turns_back(Arguments arguments) const {
    thread_local const void* touched[kMaxInputs + 1] = {};
    const void* own[kMaxInputs + 1] = {};
    bool backwards = true;
    for (int i = 0; i <= arity_; ++i) {
      if (ports_[i].access == Access::Number) continue;
      own[i] = arguments[ports_[i].argument].pointer;
      for (const void* earlier : touched) backwards &= earlier != own[i] || i == arity_;
    }
    for (int i = 0; i <= kMaxInputs; ++i) touched[i] = backwards ? own[i] : nullptr;
    return backwards;
  }

  void choose_tiles() {
    bool transposed = false, staged = false;
    for (const Port& port : ports_) {
      const bool strided = port.column_stride != 0 && port.column_stride != 1;
      transposed |= strided && port.row_stride == 1;
      staged |= strided || (port.access != Access::Number && port.cast != nullptr);
    }
    const auto moves_with_gaps = [&](const Port& port) {
      return port.row_stride != 0 && (port.column_stride == 0 || port.row_stride != columns_);
    };
    bool gathered_anew = false;
    for (const Port& port : ports_) gathered_anew |= moves_with_gaps(port);
    by_rows_ = !staged && rows_ > 1 && columns_ <= kLongBlock / 2 && ports_.back().column_stride == 1 &&
               columns_ >= (gathered_anew ? kShortestRow : kShortRow);
    if (by_rows_) {
      tile_columns_ = columns_;
      tile_rows_ = smaller(rows_, kLongBlock / columns_);
    } else if (transposed && loop_ == nullptr && ports_[0].cast == nullptr) {  // No buffer lies between the two.
      tile_columns_ = even_part(columns_, kCopiedBlock / smaller(rows_, kCopiedSide));
      tile_rows_ = even_part(rows_, kCopiedBlock / tile_columns_);
    } else if (transposed) {
      tile_columns_ = smaller(columns_, kBlock / smaller(rows_, kTransposedRows));
      tile_rows_ = smaller(rows_, kBlock / tile_columns_);
      if (tile_rows_ < rows_) tile_rows_ -= tile_rows_ % 16;
      if (tile_columns_ < columns_) tile_columns_ -= tile_columns_ % 16;
    } else {
      tile_columns_ = smaller(columns_, staged || ports_.back().column_stride == 0 ? kBlock : kLongBlock);
      tile_rows_ = columns_ < kShortRow ? smaller(rows_, kBlock / columns_) : 1;
    }
    row_tiles_ = pieces(rows_, tile_rows_);
    column_tiles_ = pieces(columns_, tile_columns_);
    const int64_t tiles = count_ / (rows_ * columns_) * row_tiles_ * column_tiles_;
    grain_ = pieces(kWorkPerThread, count_ / tiles * element_cost_ * (transposed || staged ? 2 : 1));

    single_call_ = tiles == 1 && loop_ != nullptr && !staged && !by_rows_;
    for (Port& port : ports_) {
      if (port.access == Access::Number) continue;
      const bool one_row = tile_rows_ == 1 || (by_rows_ && loop_ != nullptr);
      if (&port != &ports_.back() && port.column_stride == 0 && (one_row || port.row_stride == 0)) {
        port.access = Access::Repeated;
      } else if (count_ > 1 && (port.column_stride != 1 ||
                                !(one_row || (port.row_stride == columns_ && tile_columns_ == columns_)))) {
        port.access = Access::Staged;
        single_call_ = false;
      }
    }
  }

  // The whole operation is one call of the loop.
  void run_once(Arguments arguments) const {
    Stream streams[kMaxInputs];
    Splat splats[kMaxInputs];
    for (int i = 0; i < arity_; ++i) {
      const Port& port = ports_[i];
      streams[i] = {splats[i].bytes, Stream::kRepeating};
      if (port.access == Access::Direct) {
        streams[i] = {arguments[port.argument].pointer, Stream::kAdvancing};
      } else if (port.access == Access::Number) {
        port.read_number(arguments, splats[i]);
      } else {
        port.read_element(arguments[port.argument].pointer, splats[i]);
      }
    }
    loop_(streams, arguments[ports_[arity_].argument].pointer, count_);
  }

  // What one thread holds while it walks.
  struct Workspace {
    Splat splats[kMaxInputs];
    Buffer inputs[kMaxInputs], output, uncast;
    const char* held[kMaxInputs] = {};  // Where the tile in each input buffer came from: a bias is staged only once.
    int64_t held_rows = 0, held_columns = 0;
  };

  void walk(Arguments arguments, int64_t begin, int64_t end) const {
    Workspace space;
    for (int i = 0; i < arity_; ++i) {
      if (ports_[i].access == Access::Number) ports_[i].read_number(arguments, space.splats[i]);
    }
    char *planes[kMaxInputs + 1], *corners[kMaxInputs + 1];
    int64_t column = begin % column_tiles_ * tile_columns_, row = begin / column_tiles_ % row_tiles_ * tile_rows_;
    int64_t plane = begin / (column_tiles_ * row_tiles_);
    int64_t ahead = find_plane(arguments, plane, planes);
    for (int64_t tile = begin; tile < end; ++tile) {
      if (column >= columns_) column = 0, row += tile_rows_;
      if (row >= rows_) {
        row = 0, ++plane;
        if (ahead-- == 0) {
          ahead = find_plane(arguments, plane, planes);
        } else {
          for (int i = 0; i <= arity_; ++i) planes[i] += plane_steps_[i];
        }
      }
      for (int i = 0; i <= arity_; ++i) {
        const Port& port = ports_[i];
        corners[i] = planes[i] + (row * port.row_stride + column * port.column_stride) * port.size;
      }
      const int64_t rows = smaller(tile_rows_, rows_ - row), columns = smaller(tile_columns_, columns_ - column);
      if (loop_ == nullptr) {
        copy_tile(space, corners, rows, columns);
      } else {
        by_rows_ ? compute_rows(space, corners, rows) : compute_tile(space, corners, rows, columns);
      }
      column += tile_columns_;
    }
  }

  // Gives the number of planes that follow at even steps.
  int64_t find_plane(Arguments arguments, int64_t plane, char** origins) const {
    for (int i = 0; i <= arity_; ++i) {
      origins[i] = ports_[i].access == Access::Number ? nullptr : arguments[ports_[i].argument].as<char>();
    }
    const int64_t ahead = outer_shape_.empty() ? 0 : outer_shape_.back() - 1 - plane % outer_shape_.back();
    for (size_t d = outer_shape_.size(); d-- > 0; plane /= outer_shape_[d]) {
      const int64_t index = plane % outer_shape_[d];
      for (int i = 0; i <= arity_; ++i) {
        if (ports_[i].access != Access::Number) origins[i] += index * ports_[i].outer_strides[d] * ports_[i].size;
      }
    }
    return ahead;
  }

  Stream read_tile(Workspace& space, int input, char* corner, int64_t rows, int64_t columns) const {
    const Port& port = ports_[input];
    if (port.access == Access::Repeated) port.read_element(corner, space.splats[input]);
    if (port.access <= Access::Repeated) return {space.splats[input].bytes, Stream::kRepeating};
    if (port.access == Access::Direct && port.cast == nullptr) return {corner, Stream::kAdvancing};

    char* buffer = space.inputs[input].bytes;
    if (space.held[input] != corner) {
      space.held[input] = corner;
      char* dense = port.access == Access::Direct ? corner : port.cast != nullptr ? space.uncast.bytes : buffer;
      if (port.access == Access::Staged) port.copy(port.tile(corner), {dense, columns, 1}, rows, columns);
      if (port.cast != nullptr) port.cast(dense, buffer, rows * columns);
    }
    return {buffer, Stream::kAdvancing};
  }

  void compute_tile(Workspace& space, char* const* corners, int64_t rows, int64_t columns) const {
    if (rows > space.held_rows || columns != space.held_columns) std::memset(space.held, 0, sizeof(space.held));
    space.held_rows = rows, space.held_columns = columns;
    Stream streams[kMaxInputs];
    for (int i = 0; i < arity_; ++i) streams[i] = read_tile(space, i, corners[i], rows, columns);

    const Port& port = ports_[arity_];
    char* dense = port.access == Access::Direct ? corners[arity_] : space.output.bytes;
    loop_(streams, port.cast != nullptr ? space.uncast.bytes : dense, rows * columns);
    if (port.cast != nullptr) port.cast(space.uncast.bytes, dense, rows * columns);
    if (port.access == Access::Staged) port.copy({dense, columns, 1}, port.tile(corners[arity_]), rows, columns);
  }

  void compute_rows(Workspace& space, char** corners, int64_t rows) const {
    Stream streams[kMaxInputs];
    int64_t steps[kMaxInputs];  // In bytes, from row to row.
    const int arity = arity_;
    int repeated[kMaxInputs], repeats = 0;
    for (int i = 0; i < arity; ++i) {
      const Port& port = ports_[i];
      const bool direct = port.access == Access::Direct;
      streams[i] = direct ? Stream{corners[i], Stream::kAdvancing} : Stream{space.splats[i].bytes, Stream::kRepeating};
      steps[i] = direct ? port.row_stride * port.size : 0;
      if (port.access == Access::Repeated) repeated[repeats++] = i;
    }
    const int64_t output_step = ports_[arity].row_stride * ports_[arity].size;
    for (char* output = corners[arity]; rows > 0; --rows, output += output_step) {
      for (const int i : std::span(repeated, repeats)) {
        space.splats[i].fill_from(corners[i], ports_[i].size);
        corners[i] += ports_[i].row_stride * ports_[i].size;
      }
      loop_(streams, output, columns_);
#pragma GCC unroll 1
      for (int i = 0; i < arity; ++i) streams[i].data = static_cast<const char*>(streams[i].data) + steps[i];
    }
  }

  void copy_tile(Workspace& space, char* const* corners, int64_t rows, int64_t columns) const {
    const Port &from = ports_[0], &to = ports_[1];
    Tile source = from.tile(corners[0]);
    if (from.access <= Access::Repeated) {
      if (from.access == Access::Repeated) from.read_element(corners[0], space.splats[0]);
      source = {space.splats[0].bytes, 0, 0};
    } else if (from.cast != nullptr) {
      // A view of the same bytes as another dtype may be cast onto itself, which a direct cast does not allow for.
      const bool direct = to.access == Access::Direct && corners[0] != corners[1];
      char *dense = corners[0], *converted = direct ? corners[1] : space.output.bytes;
      if (from.access == Access::Staged) from.copy(source, {dense = space.uncast.bytes, columns, 1}, rows, columns);
      from.cast(dense, converted, rows * columns);
      if (direct) return;
      source = {converted, columns, 1};
    }
    const Tile target = to.tile(corners[1]);
    const bool onto_itself = source.data == target.data && source.row_stride == target.row_stride &&
                             source.column_stride == target.column_stride;
    if (!onto_itself) to.copy(source, target, rows, columns);
  }

  int arity_, element_cost_ = 1;
  Loop loop_ = nullptr;      // Null for a copy.
  std::vector<Port> ports_;  // The inputs, then the output.
  std::vector<int64_t> outer_shape_;
  int64_t plane_steps_[kMaxInputs + 1] = {};  // In bytes, along the last of `outer_shape_`.
  int64_t count_ = 1, rows_ = 1, columns_ = 1;
  int64_t tile_rows_ = 1, tile_columns_ = 1, row_tiles_ = 1, column_tiles_ = 1, grain_ = 1;
  bool single_call_ = false;
  bool by_rows_ = false;  // A tile is whole rows, and nothing in it is staged.
};

}  // namespace

bool has_elementwise_loop(const std::string& operation, Dtype dtype) {
  return find_loop(find_operation(operation), dtype) != nullptr;
}

KernelPtr make_elementwise(const Elementwise& plan) { return std::make_unique<Walker>(plan); }

}  // namespace danlu
