// What one step does to one sequence once its products are made: all gates in one pass.
#pragma once

#include <algorithm>

#include "kernels/recurrent.h"
#include "simd/math.h"

namespace danlu::recurrent {

constexpr int64_t gate_count(Cell cell) { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }
constexpr int64_t note_count(Cell cell) { return cell == Cell::Lstm ? 6 : cell == Cell::Gru ? 5 : 2; }

// One vector's worth of hidden units, in any row that is made of blocks of `hidden` elements.
template <class T>
struct Units {
  int64_t first, count, hidden;

  DANLU_INLINE simd::Vec<T> load(const T* row, int64_t block = 0) const {
    const T* source = row + block * hidden + first;
    return count == simd::kLanes<T> ? simd::load(source) : simd::load_partial(source, count);
  }

  DANLU_INLINE void store(T* row, int64_t block, simd::Vec<T> values) const {
    T* target = row + block * hidden + first;
    count == simd::kLanes<T> ? simd::store(target, values) : simd::store_partial(target, values, count);
  }
};

// `notes` arrives with W_ih x + b_ih in its first blocks. `h` and `c` are advanced in place.
template <class T>
void step(Cell cell, int64_t hidden, T* notes, const T* from_hidden, T* h, T* c, T* y) {
  for (int64_t first = 0; first < hidden; first += simd::kLanes<T>) {
    const Units<T> units{first, std::min<int64_t>(simd::kLanes<T>, hidden - first), hidden};
    const auto sum = [&](int64_t gate) { return units.load(notes, gate) + units.load(from_hidden, gate); };
    const auto noted = [&](int64_t block, simd::Vec<T> value) { return units.store(notes, block, value), value; };
    const simd::Vec<T> before = noted(note_count(cell) - 1, units.load(h));
    simd::Vec<T> after;
    if (cell == Cell::Lstm) {
      const auto admit = noted(0, simd::sigmoid(sum(0))), forget = noted(1, simd::sigmoid(sum(1)));
      const auto fresh = noted(2, simd::tanh(sum(2))), show = noted(3, simd::sigmoid(sum(3)));
      const auto memory = simd::fma(forget, noted(4, units.load(c)), admit * fresh);
      units.store(c, 0, memory);
      after = show * simd::tanh(memory);
    } else if (cell == Cell::Gru) {
      const auto reset = noted(0, simd::sigmoid(sum(0))), keep = noted(1, simd::sigmoid(sum(1)));
      const auto recalled = noted(3, units.load(from_hidden, 2));
      const auto fresh = noted(2, simd::tanh(simd::fma(reset, recalled, units.load(notes, 2))));
      after = simd::fma(keep, before - fresh, fresh);
    } else {
      after = noted(0, cell == Cell::Tanh ? simd::tanh(sum(0)) : simd::max(sum(0), simd::Vec<T>{}));
    }
    units.store(h, 0, after);
    units.store(y, 0, after);
  }
}

// Takes `dh` and `dc` back over the step, but for the share of dh that comes through W_hh, which the caller adds.
// `by_hidden` is `by_input` itself, except for a GRU.
template <class T>
void step_back(Cell cell, int64_t hidden, const T* notes, const T* dy, T* dh, T* dc, T* by_input, T* by_hidden) {
  for (int64_t first = 0; first < hidden; first += simd::kLanes<T>) {
    const Units<T> units{first, std::min<int64_t>(simd::kLanes<T>, hidden - first), hidden};
    const auto note = [&](int64_t block) { return units.load(notes, block); };
    const simd::Vec<T> g = units.load(dh) + units.load(dy), zero{};
    simd::Vec<T> direct = zero;
    if (cell == Cell::Lstm) {
      const auto admit = note(0), forget = note(1), fresh = note(2), show = note(3), memory = note(4);
      const auto shown = simd::tanh(simd::fma(forget, memory, admit * fresh));
      const auto d_memory = units.load(dc) + g * show * (1 - shown * shown);
      units.store(by_input, 0, d_memory * fresh * admit * (1 - admit));
      units.store(by_input, 1, d_memory * memory * forget * (1 - forget));
      units.store(by_input, 2, d_memory * admit * (1 - fresh * fresh));
      units.store(by_input, 3, g * shown * show * (1 - show));
      units.store(dc, 0, d_memory * forget);
    } else if (cell == Cell::Gru) {
      const auto reset = note(0), keep = note(1), fresh = note(2);
      const auto d_offered = g * (1 - keep) * (1 - fresh * fresh);
      const auto d_reset = d_offered * note(3) * reset * (1 - reset),
                 d_keep = g * (note(4) - fresh) * keep * (1 - keep);
      for (T* side : {by_input, by_hidden}) {
        units.store(side, 0, d_reset);
        units.store(side, 1, d_keep);
      }
      units.store(by_input, 2, d_offered);
      units.store(by_hidden, 2, d_offered * reset);
      direct = g * keep;
    } else {
      const auto after = note(0);
      units.store(by_input, 0, cell == Cell::Tanh ? g * (1 - after * after) : simd::select(after <= 0, zero, g));
    }
    units.store(dh, 0, direct);
  }
}

}  // namespace danlu::recurrent
