// A kernel's loads and stores, checked for alignment, bounds and races.
#include "driver.h"

_Alignas(128) u8 shared_memory[MOST_SHARED_BYTES];
static Shadow shared_shadow[MOST_SHARED_BYTES];

// Memory that only one thread can write has no shadow.
typedef struct { Space space; void *bytes; Shadow *shadow; } Place;

void forget_shared_accesses(void) { memset(shared_shadow, 0, sizeof shared_shadow); }

void require_alignment(u64 address, int size) {
  if (address & (size - 1)) raise_fault(MISALIGNED_ADDRESS, "misaligned access", address);
}

static bool is_within(u64 address, int size, u64 start, u64 length) {
  return address - start < length && address - start + size <= length;
}

static Place in_shared_memory(u32 offset, int size) {
  if (!is_within(offset, size, 0, launch.shared_bytes))
    raise_fault(ILLEGAL_ADDRESS, "access outside shared memory", offset);
  return (Place){SHARED, shared_memory + offset, shared_shadow + offset};
}

static Place locate(Space space, u64 address, int size) {
  Place unshared = {PRIVATE, (void *)address, NULL};
  if (space == PRIVATE) return unshared;
  require_alignment(address, size);
  if (space == SHARED) return in_shared_memory(address, size);
  if (space == GENERIC && is_within(address, 1, (u64)shared_memory, MOST_SHARED_BYTES))
    return in_shared_memory(address - (u64)shared_memory, size);
  if (is_within(address, size, (u64)launch.kernel->tables, launch.kernel->table_bytes))
    return unshared;
  Allocation *found = allocation_at(address);
  // A generic address may be that of a local array.
  if (!found && space == GENERIC) return unshared;
  if (!found || !is_within(address, size, found->start, found->size))
    raise_fault(ILLEGAL_ADDRESS, "access out of bounds", address);
  if (!found->shadow) found->shadow = calloc(found->size, sizeof(Shadow));
  return (Place){GLOBAL, (void *)address, found->shadow + (address - found->start)};
}

static u64 read_bytes(const void *bytes, int size) {
  switch (size) {
    case 1: return *(u8 *)bytes;
    case 2: return *(u16 *)bytes;
    case 4: return *(u32 *)bytes;
    default: return *(u64 *)bytes;
  }
}

u64 load(Space space, u64 address, int size) {
  Place place = locate(space, address, size);
  if (place.shadow) note_read(place.shadow, place.space);
  return read_bytes(place.bytes, size);
}

u64 load_some(Space space, u64 address, int size, u64 used_bytes) {
  require_alignment(address, size);
  u64 value = 0;
  for (int at = 0; at < size; at++)
    value |= (used_bytes >> at & 1 ? load(space, address + at, 1) : 0xff) << 8 * at;
  return value;
}

void store(Space space, u64 address, int size, u64 value) {
  Place place = locate(space, address, size);
  // A write that changes nothing cannot change a result. IREE has many threads write one value.
  if (read_bytes(place.bytes, size) == (value & ~0ull >> (64 - 8 * size))) return;
  if (place.shadow) note_write(place.shadow, place.space);
  memcpy(place.bytes, &value, size);
}

void copy_to_shared(u64 to, u64 from, int size, int bytes_read) {
  require_alignment(to | from, size);
  for (int at = 0; at < size; at++)
    store(SHARED, to + at, 1, at < bytes_read ? load(GLOBAL, from + at, 1) : 0);
}
