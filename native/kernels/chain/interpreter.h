// Runs a chain over one block of elements: a precompiled loop for each link, and between them buffers that stay in L1.
#pragma once

#include "kernels/chain.h"
#include "kernels/elementwise/port.h"

namespace danlu::chain {

using namespace elementwise;

inline constexpr int kMostSlots = 256;

// What one thread holds. A slot says where a value's part of the block lies.
struct Workspace {
  Stream slots[kMostSlots];
  alignas(64) char buffers[72 << 10];
};

class Interpreter {
 public:
  // A tensor or a number of the caller's. It comes in its own dtype, so its port never casts a tensor.
  struct End {
    int slot;
    Port port;
  };

  // The value `summed`, unless it is -1, is left in `summed_slot` as float32 or float64.
  Interpreter(const Chain& chain, size_t dimensions, int summed = -1);

  // Gives the slots between the links their buffers, for blocks of `block` elements. Returns the memory after them.
  char* prepare(Workspace& space, int64_t block) const;

  // The caller has set the slots of the inputs and the outputs.
  void run(const Stream* slots, int64_t count) const;

  // The longest block whose buffers suit L1, with room for `staged` more.
  int64_t block_size(int staged) const;

  // From one buffer to the next. Blocks that lay a multiple of 4 KB apart would compete for the cache's sets.
  int64_t buffer_bytes(int64_t block) const { return (block * widest_ + 63) / 64 * 64 + 64; }

  std::vector<End> inputs, outputs;
  int summed_slot = -1;
  Dtype summed_dtype = Dtype::Float32;
  int cost = 0;  // Per element, in additions.

 private:
  struct Instruction {
    Loop loop;  // If null, `cast` converts the one input, or else it is copied.
    Cast cast;
    int arity, inputs[kMaxInputs], result;
  };
  struct Slot {
    Dtype dtype;
    bool input = false, output = false;
    int buffer = -1;
  };

  int add_slot(Dtype dtype);
  int add_input(const Operand& operand, Dtype dtype, size_t dimensions);
  int add_copy(int slot, Dtype dtype);
  void add_outputs(const Chain& chain, std::vector<int> results, size_t dimensions);
  void assign_buffers();
  void copy(const Instruction& instruction, Stream source, void* target, int64_t count) const;

  std::vector<Instruction> instructions_;
  std::vector<Slot> slots_;
  int buffers_ = 0, widest_ = 1;
};

}  // namespace danlu::chain
