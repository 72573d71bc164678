// What the walk of one operation shares with that of a chain: finding a loop, and bringing an operand to it.
#pragma once

#include <stdexcept>

#include "kernels/elementwise.h"
#include "kernels/elementwise/loop.h"
#include "kernels/elementwise/tiles.h"
#include "simd/vector.h"

namespace danlu::elementwise {

inline int element_size(Dtype dtype) {
  constexpr int kSizes[] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16, 2, 4, 8};
  return kSizes[static_cast<int>(dtype)];
}

inline const Operation* find_operation(const std::string& name) {
  for (const auto table :
       {arithmetic_operations(), mathematical_operations(), activation_operations(), special_operations()}) {
    for (const Operation& operation : table) {
      if (operation.name == name) return &operation;
    }
  }
  return nullptr;
}

inline Loop find_loop(const Operation* operation, Dtype dtype) {
  if (operation == nullptr) return nullptr;
  if (dtype == Dtype::Float32) return operation->float32;
  if (dtype == Dtype::Float64) return operation->float64;
  if (dtype == Dtype::Int32) return operation->int32;
  if (dtype == Dtype::Int64) return operation->int64;
  if (dtype == Dtype::UInt8) return operation->uint8;
  return dtype == Dtype::Bool ? operation->boolean : nullptr;
}

struct alignas(64) Splat {
  char bytes[simd::kVectorBytes];

  template <class T>
  void fill(T value) {
    const auto values = simd::broadcast(value);
    std::memcpy(bytes, &values, sizeof(bytes));
  }

  void fill_from(const void* element, int size) {
    const auto as = [&]<class T>(T value) {
      std::memcpy(&value, element, sizeof(T));
      fill(value);
    };
    size == 4 ? as(uint32_t{}) : size == 8 ? as(uint64_t{}) : size == 1 ? as(uint8_t{}) : as(uint16_t{});
  }
};

// How one operand meets the loop.
struct Port {
  enum class Access { Number, Repeated, Direct, Staged };

  Port(const Operand& operand, Dtype loop_dtype, size_t dimensions, bool is_output)
      : kind(operand.kind), argument(operand.argument), constant(operand.constant), dtype(loop_dtype) {
    size = loop_size = element_size(loop_dtype);
    if (kind != Operand::Kind::Tensor) {
      const bool from_real = loop_dtype >= Dtype::Float16 && loop_dtype <= Dtype::Float64;
      cast = find_cast(from_real ? Dtype::Float64 : Dtype::Int64, loop_dtype);
      return;
    }
    if (operand.strides.size() != dimensions) throw std::runtime_error("elementwise: strides do not match the shape");
    access = Access::Direct;
    size = element_size(operand.dtype);
    cast = is_output ? find_cast(loop_dtype, operand.dtype) : find_cast(operand.dtype, loop_dtype);
    copy = find_tile_copy(size);
    outer_strides = operand.strides;
    for (int64_t* stride : {&column_stride, &row_stride}) {
      if (outer_strides.empty()) break;
      *stride = outer_strides.back();
      outer_strides.pop_back();
    }
  }

  // Fills `splat` with the number that this operand is, in the loop's dtype.
  void read_number(Arguments arguments, Splat& splat) const {
    const Argument number = kind == Operand::Kind::Number ? arguments[argument]
                                                          : Argument{nullptr, constant, static_cast<int64_t>(constant)};
    if (dtype == Dtype::Float32) return splat.fill(static_cast<float>(number.real));
    if (dtype == Dtype::Float64) return splat.fill(number.real);
    if (dtype == Dtype::Int64) return splat.fill(number.integer);
    if (dtype == Dtype::Bool) return splat.fill(static_cast<uint8_t>(number.real != 0));
    const bool from_real = dtype == Dtype::Float16 || dtype == Dtype::BFloat16;
    read_element(from_real ? static_cast<const void*>(&number.real) : &number.integer, splat);
  }

  void read_element(const void* element, Splat& splat) const {
    if (cast == nullptr) return splat.fill_from(element, loop_size);
    alignas(8) char converted[8];
    cast(element, converted, 1);
    splat.fill_from(converted, loop_size);
  }

  Tile tile(char* data) const { return {data, row_stride, column_stride}; }

  Operand::Kind kind;
  int argument;
  double constant;
  Dtype dtype;  // The loop's.
  Access access = Access::Number;
  int size, loop_size;  // Of an element, in memory and in the loop.
  int64_t row_stride = 0, column_stride = 0;
  std::vector<int64_t> outer_strides;
  Cast cast = nullptr;
  TileCopy copy = nullptr;
};

}  // namespace danlu::elementwise
