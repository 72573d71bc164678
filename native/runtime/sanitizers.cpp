#include "runtime/sanitizers.h"

#if defined(DANLU_ADDRESS_SANITIZER) || defined(DANLU_THREAD_SANITIZER)

#include <cstdlib>
#include <string_view>

// The entry points that instrumented code calls. No header declares the last four.
extern "C" {
void __asan_poison_memory_region(const volatile void* start, size_t nbytes);
void __asan_unpoison_memory_region(const volatile void* start, size_t nbytes);
void __asan_loadN(void* start, long nbytes);
void __asan_storeN(void* start, long nbytes);
void __tsan_read_range(void* start, long nbytes);
void __tsan_write_range(void* start, long nbytes);
}

namespace danlu::sanitizers {

bool exposing() {
  static const char* const keeps_runtime = std::getenv("DANLU_SANITIZE_RUNTIME");
  return !keeps_runtime || std::string_view(keeps_runtime) != "1";
}

void note_read(const void* start, int64_t nbytes) {
  if (nbytes < 0) std::abort();
  if constexpr (kAddress) __asan_loadN(const_cast<void*>(start), nbytes);
  if constexpr (kThread) __tsan_read_range(const_cast<void*>(start), nbytes);
}

void note_write(void* start, int64_t nbytes) {
  if (nbytes < 0) std::abort();
  if constexpr (kAddress) __asan_storeN(start, nbytes);
  if constexpr (kThread) __tsan_write_range(start, nbytes);
}

void forbid([[maybe_unused]] const void* start, [[maybe_unused]] size_t nbytes) {
  if constexpr (kAddress) __asan_poison_memory_region(start, nbytes);
}

void allow([[maybe_unused]] const void* start, [[maybe_unused]] size_t nbytes) {
  if constexpr (kAddress) __asan_unpoison_memory_region(start, nbytes);
}

}  // namespace danlu::sanitizers

#endif
