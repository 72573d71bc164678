// Orders deferred calls into batches.
//
// Calls that could share a batch form a group. Of the groups that have calls whose inputs are known, the one whose
// deepest call is shallowest runs all such calls. So a group that only reads from a recurrence, such as the losses of a
// tree's nodes, waits for its end and runs once; by average depth, as in DyNet, it would run at most levels.
#include <algorithm>
#include <numeric>
#include <queue>
#include <unordered_map>

#include "bindings/tape.h"

namespace danlu::autobatch {
namespace {

// Numbers sequences of integers, one integer at a time: equal sequences get equal numbers.
class Sequences {
 public:
  static constexpr int kEmpty = -1;

  int extended(int sequence, int item) {
    const uint64_t key = uint64_t(uint32_t(sequence)) << 32 | uint32_t(item);
    return numbers_.try_emplace(key, numbers_.size()).first->second;
  }
  size_t count() const { return numbers_.size(); }

 private:
  std::unordered_map<uint64_t, int> numbers_;
};

class Agenda {
 public:
  explicit Agenda(Calls calls) : tape_(std::move(calls)), uses_(tape_.values.size()), states_(tape_.calls.size()) {
    find_what_is_held();
    merge_equal_calls();
    form_groups();
    link_calls();
  }

  // Moves on to the next batch: (details of the signature, size, whether it needs history, whether a result is held).
  nb::object next() {
    for (int number : batch_) retire(number);
    batch_.clear();
    if (queue_.empty()) return nb::none();
    batch_.swap(groups_[queue_.top().second].ready);
    queue_.pop();
    std::sort(batch_.begin(), batch_.end());  // So the rows of successive batches mostly line up.
    const bool held = std::any_of(batch_.begin(), batch_.end(), [&](int number) { return states_[number].held; });
    return nb::make_tuple(member(0).signature->details, batch_.size(), states_[batch_[0]].tracked, held);
  }

  // For each input, what all calls share, or else a column; None if they share everything.
  nb::object operands() {
    std::vector<int> values(batch_.size());
    const auto differ = [&](int position) {
      for (size_t i = 0; i < values.size(); ++i) values[i] = tape_.inputs_of(member(i))[position];
      return std::adjacent_find(values.begin(), values.end(), std::not_equal_to()) != values.end();
    };
    nb::list result;
    bool any = false;
    for (int position = 0; position < member(0).inputs; ++position) {
      const bool mapped = differ(position);
      any |= mapped;
      result.append(mapped ? column(values) : example(values[0]));
    }
    return any ? nb::object(result) : nb::none();
  }

  nb::object inputs_as_column(size_t i) { return column(tape_.inputs_of(member(i))); }

  nb::list inputs(size_t i) {
    nb::list result;
    for (int value : tape_.inputs_of(member(i))) result.append(example(value));
    return result;
  }

  // The inputs of a view whose result is held, as the program knows them.
  nb::list owners(size_t i) {
    nb::list result;
    for (int number : tape_.inputs_of(member(i))) {
      const Value& value = tape_.values[number];
      result.append(value.call < 0 && !value.number && has_moved(value) ? value.source : value.owner);
    }
    return result;
  }

  nb::object line(size_t i) {
    const Call& call = member(i);
    return call.code.is_valid() ? nb::object(nb::make_tuple(call.code, call.line)) : nb::none();
  }

  // (place in the batch, pending tensor) for the calls whose output of this number is held.
  nb::list held(int output) {
    nb::list result;
    for (size_t i = 0; i < batch_.size(); ++i) {
      if (const nb::object& owner = output_of(i, output).owner; owner.is_valid())
        result.append(nb::make_tuple(i, owner));
    }
    return result;
  }

  void set_rows(int output, nb::handle rows) {
    for (size_t i = 0; i < batch_.size(); ++i) set(i, output, rows, i);
  }

  void set_result(size_t i, int output, nb::handle tensor) { set(i, output, tensor, -1); }

 private:
  struct State {
    int group = -1;  // None for a call that was merged into another.
    int waits = 0;
    bool held = false, tracked = false;
  };
  struct Group {
    int depth = 0;
    std::vector<int> ready;
  };

  const Call& member(size_t i) const { return tape_.calls[batch_.at(i)]; }

  Value& output_of(size_t i, int output) {
    if (output < 0 || output >= member(i).outputs) throw nb::index_error();
    return tape_.values[member(i).first_output + output];
  }

  void set(size_t i, int output, nb::handle source, int row) {
    Value& value = output_of(i, output);
    if (uses_[member(i).first_output + output]) value.source = nb::borrow(source), value.row = row;
  }

  static bool has_moved(const Value& value) {
    const auto differs = [&](Py_ssize_t offset) { return slot(value.owner, offset) != slot(value.source, offset); };
    return differs(slots.storage) || differs(slots.spec) || differs(slots.offset) || differs(slots.edge);
  }

  // Drops the pending tensors that only the tape refers to. A view holds its base, and a call needs history only if it
  // leads to a held tensor that requires grad.
  void find_what_is_held() {
    std::vector<bool> is_base(tape_.values.size()), needs_history(tape_.values.size());
    for (size_t number = tape_.calls.size(); number--;) {
      const Call& call = tape_.calls[number];
      State& state = states_[number];
      for (int output = call.first_output; output < call.first_output + call.outputs; ++output) {
        Value& value = tape_.values[output];
        const bool held = is_base[output] || (value.owner.is_valid() && Py_REFCNT(value.owner.ptr()) > 1);
        if (!held) value.owner.reset();
        if (held && !value.owner.is_valid())
          value.owner = new_pending(call.signature->specs[output - call.first_output]);
        state.held |= held;
        state.tracked |= value.requires_grad && (held || needs_history[output]);
      }
      if (state.held && call.signature->view) is_base[tape_.inputs_of(call)[0]] = true;
      if (!state.tracked) continue;
      for (int input : tape_.inputs_of(call)) needs_history[input] = true;
    }
  }

  // What every example derives from the weights alone, such as `weight.T`, becomes one value, which batches can share.
  void merge_equal_calls() {
    std::vector<int> replacement(tape_.values.size());
    std::iota(replacement.begin(), replacement.end(), 0);
    std::vector<bool> derived(tape_.calls.size());
    Sequences keys;
    std::unordered_map<int, int> first_outputs;
    for (size_t number = 0; number < tape_.calls.size(); ++number) {
      const Call& call = tape_.calls[number];
      bool merges = call.signature->merges && !states_[number].held;
      for (int& input : tape_.inputs_of(call)) {
        input = replacement[input];
        merges = merges && (tape_.values[input].call < 0 || derived[tape_.values[input].call]);
      }
      states_[number].group = 0;
      if (!merges) continue;
      derived[number] = true;
      int key = keys.extended(keys.extended(Sequences::kEmpty, call.signature->serial), states_[number].tracked);
      for (int input : tape_.inputs_of(call)) key = keys.extended(key, input);
      if (const auto [entry, is_new] = first_outputs.try_emplace(key, call.first_output); !is_new) {
        std::iota(&replacement[call.first_output], &replacement[call.first_output] + call.outputs, entry->second);
        states_[number].group = -1;
      }
    }
  }

  template <class Visit>
  void for_each_input(Visit visit) {
    for (size_t number = 0; number < tape_.calls.size(); ++number) {
      if (states_[number].group < 0) continue;
      for (int input : tape_.inputs_of(tape_.calls[number])) visit(number, input);
    }
  }

  bool must_share(Sharing kind, int input, std::span<int> inputs) const {
    if (kind == Sharing::Always) return true;
    // Of operands that are used equally often, the one that was met first is more likely a weight.
    const auto outranks = [&](int other) { return std::pair(uses_[other], -other) > std::pair(uses_[input], -input); };
    return uses_[input] > 1 && (kind == Sharing::IfReused || std::none_of(inputs.begin(), inputs.end(), outranks));
  }

  void form_groups() {
    for_each_input([&](int, int input) { ++uses_[input]; });
    Sequences keys;
    std::vector<int> depths(tape_.calls.size());
    for (size_t number = 0; number < tape_.calls.size(); ++number) {
      const Call& call = tape_.calls[number];
      State& state = states_[number];
      if (state.group < 0) continue;
      int key = keys.extended(Sequences::kEmpty - state.tracked, call.signature->serial);
      const char* sharing = call.signature->sharing.c_str();
      const std::span<int> inputs = tape_.inputs_of(call);
      for (int input : inputs) {
        if (const Sharing kind = Sharing(*sharing++); kind != Sharing::Never) {
          key = keys.extended(key, must_share(kind, input, inputs) ? input : -1);
        }
        if (const int maker = tape_.values[input].call; maker >= 0) {
          depths[number] = std::max(depths[number], depths[maker] + 1);
        }
      }
      groups_.resize(keys.count());
      state.group = key;
      groups_[key].depth = std::max(groups_[key].depth, depths[number]);
    }
  }

  void link_calls() {
    first_user_.assign(tape_.calls.size() + 2, 0);
    for_each_input([&](int number, int input) {
      if (const int maker = tape_.values[input].call; maker >= 0) ++first_user_[maker + 2], ++states_[number].waits;
    });
    std::partial_sum(first_user_.begin(), first_user_.end(), first_user_.begin());
    users_.resize(first_user_.back());
    for_each_input([&](int number, int input) {
      if (const int maker = tape_.values[input].call; maker >= 0) users_[first_user_[maker + 1]++] = number;
    });
    for (size_t number = 0; number < states_.size(); ++number) {
      if (states_[number].group >= 0 && !states_[number].waits) make_ready(number);
    }
  }

  void make_ready(int number) {
    Group& group = groups_[states_[number].group];
    if (group.ready.empty()) queue_.emplace(group.depth, states_[number].group);
    group.ready.push_back(number);
  }

  void retire(int number) {
    for (int input : tape_.inputs_of(tape_.calls[number])) {
      if (--uses_[input] == 0) tape_.values[input].source.reset();
    }
    for (int user = first_user_[number]; user < first_user_[number + 1]; ++user) {
      if (--states_[users_[user]].waits == 0) make_ready(users_[user]);
    }
  }

  const Value& known(int number) const {
    if (!tape_.values[number].source.is_valid()) throw nb::value_error("an earlier batch was given no result.");
    return tape_.values[number];
  }

  nb::object example(int number) const {
    const Value& value = known(number);
    return value.row < 0 ? value.source : value.source.attr("example")(value.row);
  }

  // (sources, a `Pick` for each value, whether those are the first rows of one batch in their order).
  nb::object column(std::span<const int> values) const {
    nb::list sources;
    std::unordered_map<PyObject*, int> places;
    std::vector<Pick> picks(values.size());
    bool in_order = true;
    PyObject* last = nullptr;
    int place = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const Value& value = known(values[i]);
      if (value.source.ptr() != last) {
        const auto [entry, is_new] = places.try_emplace(last = value.source.ptr(), places.size());
        if (is_new) sources.append(value.source);
        place = entry->second;
      }
      picks[i] = {place, std::max(value.row, 0)};
      in_order = in_order && place == 0 && value.row == int(i);
    }
    return nb::make_tuple(sources, nb::bytes(picks.data(), picks.size() * sizeof(Pick)), in_order);
  }

  Calls tape_;
  std::vector<int> uses_;  // For each value, by the calls that have not run.
  std::vector<State> states_;
  std::vector<int> first_user_, users_;
  std::vector<Group> groups_;
  std::priority_queue<std::pair<int, int>, std::vector<std::pair<int, int>>, std::greater<>> queue_;
  std::vector<int> batch_;
};

}  // namespace

nb::object make_agenda(Calls calls) { return nb::cast(Agenda(std::move(calls))); }

void define_agenda(nb::module_& m) {
  nb::class_<Agenda>(m, "Agenda")
      .def("next", &Agenda::next)
      .def("operands", &Agenda::operands)
      .def("inputs", &Agenda::inputs)
      .def("inputs_as_column", &Agenda::inputs_as_column)
      .def("owners", &Agenda::owners)
      .def("line", &Agenda::line)
      .def("held", &Agenda::held)
      .def("set_rows", &Agenda::set_rows)
      .def("set_result", &Agenda::set_result);
}

}  // namespace danlu::autobatch
