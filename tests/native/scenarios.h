// What the native test programs share. Each runs the one scenario that its argument names.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

#include "runtime/threads.h"

#define CHECK(condition) \
  ((condition) ? void() : (std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), std::_Exit(1)))

using Scenarios = std::map<std::string, void (*)()>;
#define SCENARIO(name) Scenarios::value_type(#name, name)

inline void run_scenario(const char* name, const Scenarios& scenarios) {
  danlu::set_thread_count(3);
  scenarios.at(name)();
}
