// Runs the blocks of a launch in turn, and the threads of each as coroutines that yield at `__syncthreads`.
#include <ucontext.h>

struct Place {
  unsigned x;
};
Place threadIdx, blockIdx, blockDim, gridDim;

static ucontext_t scheduler, threads[1024];
static char stacks[1024][1 << 15];
static bool ended[1024];
static void (*entry)(const char*);
static const char* arguments;

static void run_thread() {
  entry(arguments);
  ended[threadIdx.x] = true;
}

extern "C" void __syncthreads() { swapcontext(&threads[threadIdx.x], &scheduler); }

// False if some threads of a block wait at a barrier that the others never reach.
extern "C" bool launch(void (*kernel)(const char*), const char* words, unsigned grid, unsigned block, bool barriers) {
  entry = kernel, arguments = words, gridDim.x = grid, blockDim.x = block;
  for (blockIdx.x = 0; blockIdx.x < grid; ++blockIdx.x) {
    for (threadIdx.x = 0; threadIdx.x < block; ++threadIdx.x) {
      if (!barriers) {
        kernel(words);
        continue;
      }
      ucontext_t& thread = threads[threadIdx.x];
      getcontext(&thread);
      thread.uc_stack.ss_sp = stacks[threadIdx.x], thread.uc_stack.ss_size = sizeof stacks[0];
      thread.uc_link = &scheduler, ended[threadIdx.x] = false;
      makecontext(&thread, run_thread, 0);
    }
    for (unsigned done = 0; barriers && done < block;) {
      for (threadIdx.x = done = 0; threadIdx.x < block; ++threadIdx.x) {
        swapcontext(&scheduler, &threads[threadIdx.x]);
        done += ended[threadIdx.x];
      }
      if (done && done < block) return false;
    }
  }
  return true;
}
