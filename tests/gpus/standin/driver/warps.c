// Which of a warp's offers each thread reads, by the layouts in PTX's manual.
#include "driver.h"

// Negative if it is outside the thread's segment of the warp.
int shuffle_source(Shuffle mode, int lane, u32 amount, u32 bounds) {
  int by = amount % WARP_SIZE, segment = (bounds >> 8) % WARP_SIZE;
  int first = lane & segment, limit = first | (bounds % WARP_SIZE & ~segment);
  if (mode == SHUFFLE_UP) return lane - by >= limit ? lane - by : -1;
  int source = mode == SHUFFLE_DOWN ? lane + by
               : mode == SHUFFLE_BFLY ? lane ^ by
                                      : first | (by & ~segment);
  return source <= limit ? source : -1;
}

// Of `m16n8k16` or `m16n8k8`. Each thread has offered four registers of A, and then two of B.
float mma_element(int lane, int number, float sum, double (*factor_of)(u64), int in_register) {
  int row = lane / 4 + number / 2 * 8, column = lane % 4 * 2 + number % 2;
  for (int k = 0; k < 8 * in_register; k++) {
    int word = k / in_register, shift = k % in_register * 16;
    u64 a = offered[row % 8 * 4 + word % 4][row / 8 + word / 4 * 2];
    u64 b = offered[column * 4 + word % 4][4 + word / 4];
    sum += factor_of(a >> shift) * factor_of(b >> shift);
  }
  return sum;
}

// Each thread has offered the address of one row, of eight 16-bit elements.
static u64 element_at(int matrix, int row, int column) {
  return load(SHARED, offered[8 * matrix + row][0] + 2 * column, 2);
}

u64 load_fragment(int lane, int matrix, bool is_transposed) {
  int row = lane / 4, column = lane % 4 * 2;
  if (is_transposed)
    return element_at(matrix, column, row) | element_at(matrix, column + 1, row) << 16;
  return element_at(matrix, row, column) | element_at(matrix, row, column + 1) << 16;
}
