// Finding two accesses to one element, one of them a write, with no barrier between.
//
// A phase runs from one barrier to the next. Each thread gets a new, higher serial number in each
// phase, so the number that an access left behind tells when it happened.
#include "driver.h"

static u32 next_serial = 1, launch_start, block_start, phase_start, running;
static bool has_raced;

void begin_launch(void) {
  if (next_serial > INT32_MAX) {
    forget_global_accesses();
    forget_shared_accesses();
    next_serial = 1;
  }
  launch_start = next_serial;
  has_raced = false;
}

void begin_block(void) { block_start = next_serial; }

void begin_phase(u32 threads) {
  phase_start = next_serial;
  next_serial += threads;
}

void begin_thread(u32 number) { running = phase_start + number; }

// Nothing orders the blocks of one launch, but each has its own shared memory.
static bool is_concurrent(u32 other, Space space) {
  bool is_of_another_block = launch_start <= other && other < block_start;
  return other != running && (other >= phase_start || (space == GLOBAL && is_of_another_block));
}

static void check(u32 other, Space space, const char *what) {
  if (has_raced || !is_concurrent(other, space)) return;
  has_raced = true;
  report("RACE %s in %s, in %s memory", what, launch.kernel->name,
         space == SHARED ? "shared" : "global");
}

void note_read(Shadow *shadow, Space space) {
  check(shadow->writer, space, "read after write");
  // Another thread's read is kept, since this thread's own could not race with its write.
  if (!is_concurrent(shadow->reader, space)) shadow->reader = running;
}

void note_write(Shadow *shadow, Space space) {
  check(shadow->writer, space, "write after write");
  check(shadow->reader, space, "write after read");
  shadow->writer = running;
}
