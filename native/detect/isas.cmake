# Sets `isas` to the instruction sets of the target's architecture, from slowest to fastest, `flags_<isa>` to their
# compiler options, and `chosen_isas` to those that DANLU_ISAS asks for.
include(CheckCXXSymbolExists)
# The compiler is asked because CMAKE_SYSTEM_PROCESSOR names the host when macOS builds for its other architecture.
check_cxx_symbol_exists(__x86_64__ "" DANLU_X86_64)
check_cxx_symbol_exists(__aarch64__ "" DANLU_ARM64)

set(isas baseline)
if(DANLU_X86_64)
  list(APPEND isas avx2 avx512)
  set(flags_baseline -O2)  # Here it serves only CPUs from before 2013, and -O3 takes far longer to compile.
elseif(DANLU_ARM64 AND CMAKE_SYSTEM_NAME STREQUAL "Linux")  # Apple's baseline has the dot products.
  list(APPEND isas dotprod)
endif()
# isas.h tests for exactly the features that these flags allow.
# Dot products of bfloat16 are not among them: the microkernel asks for those at run time.
set(flags_avx2 -mavx2 -mfma -mf16c -mbmi -mbmi2)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
set(flags_dotprod -march=armv8.2-a+dotprod)
# Only these kernels gain from it, so it takes the others from the baseline.
set(only_dotprod /native/kernels/int8/)

string(TOLOWER "${DANLU_ISAS}" asked)
string(REGEX MATCHALL "[^ ,;]+" asked "${asked}")

set(runnable ${isas})
if("runnable" IN_LIST asked OR "best" IN_LIST asked)
  try_run(failed compiled ${CMAKE_BINARY_DIR} ${CMAKE_CURRENT_LIST_DIR}/host.cpp
          COMPILE_OUTPUT_VARIABLE complaint RUN_OUTPUT_VARIABLE runnable)
  if(failed OR NOT compiled)
    message(FATAL_ERROR "Cannot find out what this machine runs. Name the instruction sets in DANLU_ISAS.\n${complaint}")
  endif()
  separate_arguments(runnable)
endif()

set(chosen_isas "")
foreach(word IN LISTS asked)
  if(word STREQUAL "all")
    list(APPEND chosen_isas ${isas})
  elseif(word STREQUAL "runnable")
    list(APPEND chosen_isas ${runnable})
  elseif(word STREQUAL "best")
    list(GET runnable -1 best)
    list(APPEND chosen_isas ${best})
  elseif(word IN_LIST isas)
    list(APPEND chosen_isas ${word})
  else()
    set(chosen_isas "")
    break()
  endif()
endforeach()
if(NOT chosen_isas)
  list(JOIN isas ", " names)
  message(FATAL_ERROR "DANLU_ISAS is '${DANLU_ISAS}', but takes all, runnable, best, or some of: ${names}.")
endif()
list(REMOVE_DUPLICATES chosen_isas)
