// Weighted sums of the rows, of `width` elements each, of each block of rows. The id -1 adds nothing.

struct Parameters {
  Int count, row_count, width, sum_count, term_count;
  const float* source;
  const Int* ids;
  const float* weights;
  float* output;
};

KERNEL(1)(const Parameters* parameters) {
  const Parameters p = *parameters;
  const Int index = get_thread_index();
  if (index >= p.count) return;
  const Int row = index / p.width, column = index - row * p.width;
  const Int block = row / p.sum_count, first_term = (row - block * p.sum_count) * p.term_count;
  wait_for_previous_kernel();
  float sum = 0;
  for (Int term = first_term; term < first_term + p.term_count; term++) {
    const Int id = p.ids[term];
    if (id < 0) continue;
    sum = fmaf(p.source[(block * p.row_count + id) * p.width + column], p.weights[term], sum);
  }
  p.output[index] = sum;
}
