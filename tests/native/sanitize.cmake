# Turns the build into that of the sanitizer which DANLU_SANITIZE names. `tools/sanitize.py` configures and runs it.
if(DANLU_SANITIZE STREQUAL "address")
  # A null pointer faults anyway, and AddressSanitizer covers the other three, which are slow to compile.
  set(checks -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=null,vptr,object-size,pointer-overflow
             -fno-sanitize-recover=all)
elseif(DANLU_SANITIZE STREQUAL "thread")
  set(checks -fsanitize=thread)
else()
  message(FATAL_ERROR "DANLU_SANITIZE is '${DANLU_SANITIZE}', but takes address or thread.")
endif()
target_compile_options(settings INTERFACE ${checks} -g1 -fno-omit-frame-pointer
                       $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=500>)
target_link_options(settings INTERFACE ${checks})

# Optimising takes longer than it saves, except in the kernels.
set_property(TARGET bindings PROPERTY COMPILE_OPTIONS -O0)
target_compile_options(runtime PRIVATE -O1)
foreach(isa IN LISTS isas)
  target_compile_options(kernels_${isa} PRIVATE -O1)
endforeach()

# The quick check, which needs no Python and few kernels.
list(GET chosen_isas -1 isa)
add_executable(stress EXCLUDE_FROM_ALL tests/native/stress.cpp native/kernels/dropout.cpp native/kernels/scans.cpp
                                       native/kernels/softmax/softmax.cpp native/kernels/sparse.cpp
                                       native/kernels/elementwise/tiles.cpp native/kernels/transposing.cpp)
target_compile_options(stress PRIVATE ${flags_${isa}})
add_executable(threads_scenarios EXCLUDE_FROM_ALL tests/native/threads_scenarios.cpp)
foreach(program stress threads_scenarios)
  target_link_libraries(${program} PRIVATE settings runtime)
  # At a random address, a program can lie where the sanitizer keeps its heap.
  target_link_options(${program} PRIVATE -no-pie)
endforeach()
