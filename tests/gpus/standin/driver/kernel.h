// What a translated kernel may use.
#pragma once
#include <fenv.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;

enum { WARP_SIZE = 32, MOST_OFFERS = 6 };

typedef enum { READY, DONE, AWAITS_BLOCK, AWAITS_WARP } State;

// The start of each kernel's struct of registers.
typedef struct {
  State state;
  u32 resume, index[3], lane, carry;
  u64 offers[MOST_OFFERS];
} Thread;

typedef struct {
  const char *name;
  // Runs a thread until it ends or must wait.
  State (*step)(Thread *);
  u64 thread_bytes, shared_bytes;
  const void *tables;
  u64 table_bytes;
} Kernel;

typedef struct {
  const Kernel *kernel;
  u32 grid[3], block[3], shared_bytes;
  void **arguments;
  u32 block_index[3];
} Launch;

// threads.c
extern Launch launch;
extern u64 offered[WARP_SIZE][MOST_OFFERS];
void trap(void);

// accesses.c
typedef enum { PRIVATE, GLOBAL, SHARED, GENERIC } Space;
extern u8 shared_memory[];
void require_alignment(u64 address, int size);
u64 load(Space, u64 address, int size);
u64 load_some(Space, u64 address, int size, u64 used_bytes);
void store(Space, u64 address, int size, u64 value);
void copy_to_shared(u64 to, u64 from, int size, int bytes_read);

// warps.c
typedef enum { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BFLY, SHUFFLE_IDX } Shuffle;
int shuffle_source(Shuffle, int lane, u32 amount, u32 bounds);
float mma_element(int lane, int number, float sum, double (*factor_of)(u64), int in_register);
u64 load_fragment(int lane, int matrix, bool is_transposed);

// numbers.c
double f16_of(u64), bf16_of(u64), tf32_of(u64), f64_of(u64);
float f32_of(u64);
u64 bits_of_f16(double), bits_of_bf16(double), bits_of_f32(float), bits_of_f64(double);
u64 flush_subnormal(u64 bits);
double minimum(double, double, bool keeps_nan), maximum(double, double, bool keeps_nan);
u64 saturated(double, int width, bool is_signed, u64 for_nan);
u64 shift_left(u64, u32 amount), shift_right(u64, u32 amount, bool is_signed);
u64 reverse_bits(u64, int width), permute_bytes(u64 low, u64 high, u64 selectors);
u64 extract_field(u64, u8 start, u8 length, int width, bool is_signed);
u64 insert_field(u64 field, u64 into, u8 start, u8 length, int width);
