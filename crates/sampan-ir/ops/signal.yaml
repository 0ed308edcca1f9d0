# Fourier transforms and frames of signals. The `normalization` backward, forward or ortho says which
# direction is divided by the size.

- op: fft_c2c
  doc: The forward or inverse Fourier transform over `axes`.
  args: Tensor x, int[] axes, str normalization = backward, bool forward = true
  accepts: inexact
  compose: fft_c2c

- op: fft_r2c
  doc: Like `fft_c2c`, for real numbers. If `onesided`, the redundant half of the last of `axes` is dropped.
  args: Tensor x, int[] axes, str normalization = backward, bool forward = true, bool onesided = true
  accepts: float
  compose: fft_r2c

- op: fft_c2r
  doc: Transforms half of a Hermitian spectrum to real numbers, with `last_dim_size` along the last of `axes`.
  args: >-
    Tensor x, int[] axes, str normalization = backward, bool forward = false, int last_dim_size = 0
  compose: fft_c2r

- op: frame
  doc: >-
    Cuts the last axis into `[frame_length, frames]` or, if `axis` is 0, the first into `[frames,
    frame_length]`.
  args: Tensor x, int frame_length, int hop_length, int axis = -1
  compose: frame

- op: overlap_add
  doc: Adds frames into one signal. It is the transpose of `frame`.
  args: Tensor x, int hop_length, int axis = -1
  accepts: number
  compose: overlap_add
