// The instruction sets that this processor and its operating system support.
#pragma once

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace danlu::detect {

#if defined(__x86_64__)

struct Leaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  Leaf(unsigned leaf, unsigned subleaf) { __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx); }
};

inline bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// XCR0: the registers that the operating system saves when it switches threads.
inline unsigned saved_registers() {
  unsigned low, high;
  __asm__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

inline bool has_avx2() {
  constexpr unsigned kXmmAndYmm = 0x06;
  return has_all(Leaf(1, 0).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C) &&
         has_all(Leaf(7, 0).ebx, bit_AVX2 | bit_BMI | bit_BMI2) && has_all(saved_registers(), kXmmAndYmm);
}

inline bool has_avx512() {
  constexpr unsigned kMasksAndZmm = 0xe0;
  return has_avx2() && has_all(Leaf(7, 0).ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL) &&
         has_all(saved_registers(), kMasksAndZmm);
}

#endif

// Their names, from slowest to fastest.
inline const char* supported_isas() {
#if defined(__x86_64__)
  if (has_avx512()) return "baseline avx2 avx512";
  if (has_avx2()) return "baseline avx2";
#elif defined(__aarch64__) && defined(__linux__)
  constexpr unsigned long kDotprod = HWCAP_ASIMDDP | HWCAP_ASIMDRDM | HWCAP_ATOMICS | HWCAP_CRC32;
  if ((getauxval(AT_HWCAP) & kDotprod) == kDotprod) return "baseline dotprod";
#endif
  return "baseline";
}

}  // namespace danlu::detect
