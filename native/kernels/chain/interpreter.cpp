#include "kernels/chain/interpreter.h"

#include <algorithm>

namespace danlu::chain {

Interpreter::Interpreter(const Chain& chain, size_t dimensions, int summed) {
  // For each value, the slots that hold it: in its own dtype first, and then in those that some link has asked for.
  std::vector<std::vector<int>> forms(chain.inputs.size());
  const auto in_dtype = [&](size_t value, Dtype dtype) {
    std::vector<int>& known = forms.at(value);
    const bool number = value < chain.inputs.size() && chain.inputs[value].kind != Operand::Kind::Tensor;
    if (known.empty() && !number)
      known.push_back(add_input(chain.inputs[value], chain.inputs[value].dtype, dimensions));
    for (const int slot : known) {
      if (slots_[slot].dtype == dtype) return slot;
    }
    return known.emplace_back(number ? add_input(chain.inputs[value], dtype, dimensions) : add_copy(known[0], dtype));
  };

  for (const Link& link : chain.links) {
    const int arity = static_cast<int>(link.inputs.size());
    if (link.operation == "copy" && arity == 1) {
      forms.push_back({in_dtype(link.inputs[0], link.result)});
      continue;
    }
    const Operation* operation = find_operation(link.operation);
    Instruction instruction{find_loop(operation, link.dtype), nullptr, arity, {}, 0};
    if (instruction.loop == nullptr || operation->arity != arity) {
      throw std::runtime_error("chain: no loop '" + link.operation + "' for this dtype and number of inputs");
    }
    for (int i = 0; i < arity; ++i) {
      const bool is_condition = i == 0 && operation->signature == Signature::Choice;
      instruction.inputs[i] = in_dtype(link.inputs[i], is_condition ? Dtype::Bool : link.dtype);
    }
    const int slot = instruction.result =
        add_slot(operation->signature == Signature::Predicate ? Dtype::Bool : link.dtype);
    instructions_.push_back(instruction);
    cost += operation->cost;
    forms.push_back({slots_[slot].dtype == link.result ? slot : add_copy(slot, link.result)});
  }

  if (summed >= 0) {
    if (slots_[forms.at(summed).at(0)].dtype == Dtype::Float64) summed_dtype = Dtype::Float64;
    summed_slot = in_dtype(summed, summed_dtype);
    if (slots_[summed_slot].input) summed_slot = add_copy(summed_slot, summed_dtype);
  }
  std::vector<int> results;
  for (const auto& [value, output] : chain.outputs) results.push_back(in_dtype(value, output.dtype));
  add_outputs(chain, std::move(results), dimensions);
  assign_buffers();
}

int Interpreter::add_slot(Dtype dtype) {
  if (slots_.size() == kMostSlots) throw std::runtime_error("chain: too many values");
  widest_ = std::max(widest_, element_size(dtype));
  slots_.push_back({dtype});
  return static_cast<int>(slots_.size()) - 1;
}

int Interpreter::add_input(const Operand& operand, Dtype dtype, size_t dimensions) {
  const int slot = add_slot(dtype);
  slots_[slot].input = true;
  inputs.push_back({slot, Port(operand, dtype, dimensions, false)});
  return slot;
}

int Interpreter::add_copy(int slot, Dtype dtype) {
  instructions_.push_back({nullptr, find_cast(slots_[slot].dtype, dtype), 1, {slot}, add_slot(dtype)});
  ++cost;
  return instructions_.back().result;
}

// An output may lie on an input. So a link writes straight to it only if no later one reads an input; the other
// outputs wait in buffers until the end.
void Interpreter::add_outputs(const Chain& chain, std::vector<int> results, size_t dimensions) {
  for (int& slot : results) {
    if (slots_[slot].input) slot = add_copy(slot, slots_[slot].dtype);
  }
  int last_reader = 0;  // The slot of its result. Those ascend.
  for (const Instruction& instruction : instructions_) {
    for (const End& input : inputs) {
      const bool reads = std::count(instruction.inputs, instruction.inputs + instruction.arity, input.slot) > 0;
      if (reads && input.port.kind == Operand::Kind::Tensor) last_reader = instruction.result;
    }
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const Operand& output = chain.outputs[i].second;
    const bool waits = results[i] < last_reader || slots_[results[i]].output;
    const int slot = waits ? add_copy(results[i], output.dtype) : results[i];
    slots_[slot].output = true;
    outputs.push_back({slot, Port(output, output.dtype, dimensions, true)});
  }
}

void Interpreter::assign_buffers() {
  std::vector<const Instruction*> last_use(slots_.size());
  for (const Instruction& instruction : instructions_) {
    for (const int slot : std::span(instruction.inputs, instruction.arity)) last_use[slot] = &instruction;
  }
  std::vector<int> vacant;
  for (const Instruction& instruction : instructions_) {
    if (Slot& result = slots_[instruction.result]; !result.output) {
      if (vacant.empty()) vacant.push_back(buffers_++);
      result.buffer = vacant.back();
      vacant.pop_back();
    }
    for (const int slot : std::span(instruction.inputs, instruction.arity)) {
      if (last_use[slot] != &instruction || slots_[slot].buffer < 0 || slot == summed_slot) continue;
      vacant.push_back(slots_[slot].buffer);
      last_use[slot] = nullptr;
    }
  }
}

int64_t Interpreter::block_size(int staged) const {
  // Even kMostSlots buffers of the shortest blocks fit the workspace.
  constexpr int64_t kBytes = 16 << 10, kShortest = 16, kLongest = 1024;
  return std::clamp(kBytes / (std::max(buffers_ + staged, 1) * widest_) / kShortest * kShortest, kShortest, kLongest);
}

char* Interpreter::prepare(Workspace& space, int64_t block) const {
  const int64_t bytes = buffer_bytes(block);
  for (const Instruction& instruction : instructions_) {
    const int buffer = slots_[instruction.result].buffer;
    if (buffer >= 0) space.slots[instruction.result] = {space.buffers + buffer * bytes, Stream::kAdvancing};
  }
  return space.buffers + buffers_ * bytes;
}

void Interpreter::run(const Stream* slots, int64_t count) const {
  for (const Instruction& instruction : instructions_) {
    Stream streams[kMaxInputs];
    for (int i = 0; i < kMaxInputs; ++i) streams[i] = slots[instruction.inputs[i]];
    void* target = const_cast<void*>(slots[instruction.result].data);
    instruction.loop ? instruction.loop(streams, target, count) : copy(instruction, streams[0], target, count);
  }
}

void Interpreter::copy(const Instruction& instruction, Stream source, void* target, int64_t count) const {
  const int size = element_size(slots_[instruction.result].dtype);
  const int64_t distinct = source.mask == Stream::kAdvancing ? count : 1;
  instruction.cast ? instruction.cast(source.data, target, distinct)
                   : void(std::memmove(target, source.data, distinct * size));
  char* first = static_cast<char*>(target);
  if (distinct < count) find_tile_copy(size)({first, 0, 0}, {first + size, 0, 1}, 1, count - 1);
}

}  // namespace danlu::chain
