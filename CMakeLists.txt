# One extension module per instruction set, and a tiny one that says which of them this machine can run.
# The runtime and the bindings are compiled once; the kernels are compiled for each instruction set.
cmake_minimum_required(VERSION 3.18...3.31)
project(danlu LANGUAGES CXX)

option(DANLU_WERROR "Treat compiler warnings as errors" OFF)
set(DANLU_ISAS all CACHE STRING "all, runnable (on this machine), best (for it), or a list of instruction sets")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})

find_package(Threads REQUIRED)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

include(native/detect/isas.cmake)
list(JOIN chosen_isas " " built)
message(STATUS "danlu's instruction sets: ${built}")

add_library(settings INTERFACE)
target_include_directories(settings INTERFACE native)
target_link_libraries(settings INTERFACE Threads::Threads)
# Vectors never cross a module's edge, so notes about their calling convention (psabi) do not apply.
target_compile_options(settings INTERFACE -Wall -Wextra -Wno-psabi -fno-math-errno -fno-trapping-math
                                          -ffp-contract=fast -fno-strict-aliasing
                                          $<$<BOOL:${DANLU_WERROR}>:-Werror>)

file(GLOB runtime_sources CONFIGURE_DEPENDS native/runtime/*.cpp)
file(GLOB binding_sources CONFIGURE_DEPENDS native/bindings/*.cpp)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS native/kernels/*.cpp)
list(FILTER binding_sources EXCLUDE REGEX "/module\\.cpp$")

add_library(runtime OBJECT ${runtime_sources})
target_link_libraries(runtime PRIVATE settings)

nanobind_build_library(nanobind-static AS_SYSINCLUDE)
add_library(bindings OBJECT ${binding_sources})
target_link_libraries(bindings PRIVATE settings nanobind-static)
target_compile_options(bindings PRIVATE -O2)

# Most files take longer to parse their headers than to compile. A compiler cache does better without these shortcuts.
if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(standard_headers <algorithm> <array> <cmath> <memory> <numeric> <span> <stdexcept> <string> <vector>)
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_precompile_headers(bindings PRIVATE <nanobind/nanobind.h> ${standard_headers})
endif()

# Every instruction set has its targets, chosen or not, so that a change of DANLU_ISAS compiles nothing twice.
foreach(isa IN LISTS isas)
  set(sources ${kernel_sources})
  set(borrowed "")
  if(only_${isa})
    list(FILTER sources INCLUDE REGEX ${only_${isa}})
    set(borrowed $<FILTER:$<TARGET_OBJECTS:kernels_baseline>,EXCLUDE,${only_${isa}}>)
  endif()
  add_library(kernels_${isa} OBJECT EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(kernels_${isa} PRIVATE settings)
  target_compile_options(kernels_${isa} PRIVATE ${flags_${isa}})
  if(standard_headers)
    target_precompile_headers(kernels_${isa} PRIVATE ${standard_headers} native/simd/vector.h)
  endif()

  nanobind_add_module(_${isa} NB_STATIC NB_SUPPRESS_WARNINGS native/bindings/module.cpp ${borrowed})
  target_compile_definitions(_${isa} PRIVATE DANLU_MODULE=_${isa})
  target_link_libraries(_${isa} PRIVATE settings runtime bindings kernels_${isa})
  if(isa IN_LIST chosen_isas)
    install(TARGETS _${isa} LIBRARY DESTINATION danlu/_native)
  else()
    set_target_properties(_${isa} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endforeach()

Python_add_library(_features MODULE native/detect/features.cpp)
get_target_property(suffix _baseline SUFFIX)  # nanobind knows it in a cross build too
set_target_properties(_features PROPERTIES SUFFIX ${suffix})
target_link_libraries(_features PRIVATE settings)
target_compile_definitions(_features PRIVATE DANLU_BUILT_ISAS="${built}")
install(TARGETS _features LIBRARY DESTINATION danlu/_native)

if(DANLU_SANITIZE)
  include(tests/native/sanitize.cmake)
endif()
