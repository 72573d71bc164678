// Shows AddressSanitizer and ThreadSanitizer what they cannot see for themselves. In any other build all of this is
// constant or empty.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__SANITIZE_ADDRESS__)
#define DANLU_ADDRESS_SANITIZER
#elif defined(__SANITIZE_THREAD__)
#define DANLU_THREAD_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define DANLU_ADDRESS_SANITIZER
#elif __has_feature(thread_sanitizer)
#define DANLU_THREAD_SANITIZER
#endif
#endif

namespace danlu::sanitizers {

#if defined(DANLU_ADDRESS_SANITIZER)
inline constexpr bool kAddress = true, kThread = false;
#elif defined(DANLU_THREAD_SANITIZER)
inline constexpr bool kAddress = false, kThread = true;
#else
inline constexpr bool kAddress = false, kThread = false;
#endif

#if defined(DANLU_ADDRESS_SANITIZER) || defined(DANLU_THREAD_SANITIZER)

// Whether the runtime gives up the savings that would hide a kernel's faults: cached blocks, a packed arena, parts that
// the caller takes back. DANLU_SANITIZE_RUNTIME=1 keeps them, so that they are checked themselves.
bool exposing();

// Checks an access that the compiler does not instrument, such as a masked one.
void note_read(const void* start, int64_t nbytes);
void note_write(void* start, int64_t nbytes);

// AddressSanitizer reports any access to forbidden bytes. `start` is a multiple of 8.
void forbid(const void* start, size_t nbytes);
void allow(const void* start, size_t nbytes);

#else

constexpr bool exposing() { return false; }
inline void note_read(const void*, int64_t) {}
inline void note_write(void*, int64_t) {}
inline void forbid(const void*, size_t) {}
inline void allow(const void*, size_t) {}

#endif

inline bool exposing_overruns() { return kAddress && exposing(); }
inline bool exposing_races() { return kThread && exposing(); }

}  // namespace danlu::sanitizers
