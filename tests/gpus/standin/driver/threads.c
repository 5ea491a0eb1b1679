// The scheduler: one block at a time, and in it one thread at a time, each until it must wait.
#include "driver.h"

#include <setjmp.h>

Launch launch;
u64 offered[WARP_SIZE][MOST_OFFERS];

static u8 *threads;
static jmp_buf on_fault;

// It ends the launch at once, since a loop that went on with wrong values might never end.
void raise_fault(Status status, const char *what, u64 address) {
  report("FAULT %s in %s at %#lx", what, launch.kernel->name, address);
  fault = status;
  longjmp(on_fault, 1);
}

void trap(void) { raise_fault(LAUNCH_FAILED, "trap", 0); }

static Thread *thread_at(u32 number) {
  return (Thread *)(threads + number * launch.kernel->thread_bytes);
}

// Until each of its threads has ended or reached the block's barrier.
static void run_warp(u32 first, u32 end) {
  for (bool has_exchanged = true; has_exchanged;) {
    has_exchanged = false;
    for (u32 number = first; number < end; number++) {
      Thread *thread = thread_at(number);
      if (thread->state != READY) continue;
      begin_thread(number);
      thread->state = launch.kernel->step(thread);
    }
    for (u32 number = first; number < end; number++) {
      Thread *thread = thread_at(number);
      if (thread->state != AWAITS_WARP) continue;
      memcpy(offered[thread->lane], thread->offers, sizeof thread->offers);
      thread->state = READY;
      has_exchanged = true;
    }
  }
}

static void run_block(u32 count) {
  u32 width = launch.block[0], height = launch.block[1];
  begin_block();
  // What was never written reads as NaN.
  memset(shared_memory, 0xff, launch.shared_bytes);
  for (u32 n = 0; n < count; n++)
    *thread_at(n) = (Thread){.index = {n % width, n / width % height, n / width / height},
                             .lane = n % WARP_SIZE};
  for (bool is_at_barrier = true; is_at_barrier;) {
    is_at_barrier = false;
    begin_phase(count);
    for (u32 first = 0; first < count; first += WARP_SIZE)
      run_warp(first, first + WARP_SIZE < count ? first + WARP_SIZE : count);
    for (u32 number = 0; number < count; number++) {
      if (thread_at(number)->state != AWAITS_BLOCK) continue;
      thread_at(number)->state = READY;
      is_at_barrier = true;
    }
  }
}

void run_grid(Launch asked) {
  launch = asked;
  u32 count = launch.block[0] * launch.block[1] * launch.block[2], *index = launch.block_index;
  threads = calloc(count, launch.kernel->thread_bytes);
  // The caller may flush subnormal numbers, as IREE's CPU programs do.
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  begin_launch();
  if (!setjmp(on_fault))
    for (index[2] = 0; index[2] < launch.grid[2]; index[2]++)
      for (index[1] = 0; index[1] < launch.grid[1]; index[1]++)
        for (index[0] = 0; index[0] < launch.grid[0]; index[0]++) run_block(count);
  fesetenv(&callers);
  free(threads);
}
