/* ---- Errors, memory and the processor. ---- */

#if defined(__x86_64__)
#include <cpuid.h>
#endif

enum { HUGE_PAGE = 2 << 20 };

__attribute__((format(printf, 2, 3))) static void add_to_message(model_error *error,
                                                                 const char *format, ...) {
  if (!error) return;
  size_t used = strlen(error->message);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error->message + used, sizeof error->message - used, format, arguments);
  va_end(arguments);
}

static model_status clear_message(model_error *error) {
  if (error) error->message[0] = '\0';
  return MODEL_OK;
}

#define FAIL(error, status, ...) (clear_message(error), add_to_message(error, __VA_ARGS__), status)

typedef struct {
  char *data;
  size_t size;
} block_t;

static void free_block(block_t *block) {
  if (block->data) munmap(block->data, block->size);
  *block = (block_t){NULL, 0};
}

/* Makes the block at least this large, and loses what it held. */
static model_status grow_block(block_t *block, size_t size, model_error *error) {
  if (block->data && size <= block->size) return MODEL_OK;
  size += !size;
  void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return FAIL(error, MODEL_NO_RESOURCES, "cannot allocate %zu bytes", size);
  if (size >= HUGE_PAGE) madvise(data, size, MADV_HUGEPAGE);
  free_block(block);
  *block = (block_t){data, size};
  return MODEL_OK;
}

static int count_cores(void) {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
}

#if defined(__x86_64__)

/* Older compilers have no name for it. */
enum { HAS_AVX512_BF16 = 1 << 5 };

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static bool can_run(const char *kernels) {
  unsigned a, b, c, d, features = 0, extensions = 0, more = 0, newer = 0, saved = 0;
  __get_cpuid(1, &a, &b, &features, &d);
  __get_cpuid_count(7, 0, &a, &extensions, &more, &d);
  __get_cpuid_count(7, 1, &newer, &b, &c, &d);
  /* The system must also save the wide registers when it switches threads. */
  if (features & bit_OSXSAVE) __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  bool sse4 = has_all(features, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT);
  bool avx2 = sse4 && has_all(features, bit_AVX | bit_FMA | bit_F16C) &&
              has_all(extensions, bit_AVX2) && has_all(saved, 0x06);
  bool avx512 = avx2 && has_all(extensions, bit_AVX512F | bit_AVX512DQ | bit_AVX512CD) &&
                has_all(extensions, bit_AVX512BW | bit_AVX512VL) &&
                has_all(more, bit_AVX512VNNI) && has_all(saved, 0xE6);
  if (!strcmp(kernels, "avx512_bf16")) return avx512 && has_all(newer, HAS_AVX512_BF16);
  return !strcmp(kernels, "avx512") ? avx512 : !strcmp(kernels, "avx2") ? avx2 : sse4;
}

#define FLUSH_DENORMALS 0x8040u
static uint64_t get_float_mode(void) { return __builtin_ia32_stmxcsr(); }
static void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
/* With every exception masked, and rounding to nearest. */
static void set_kernel_float_mode(void) { set_float_mode(0x1F80u | FLUSH_DENORMALS); }
static void pause_core(void) { __builtin_ia32_pause(); }

#else

static bool can_run(const char *kernels) { return kernels != NULL; }

#define FLUSH_DENORMALS (1u << 24)
static uint64_t get_float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
static void set_kernel_float_mode(void) { set_float_mode(FLUSH_DENORMALS); }
static void pause_core(void) { __asm__ volatile("yield"); }

#endif
