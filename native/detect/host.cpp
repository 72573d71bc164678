// CMake runs this to learn the instruction sets of the machine that builds.
#include <cstdio>

#include "isas.h"

int main() { std::fputs(danlu::detect::supported_isas(), stdout); }
