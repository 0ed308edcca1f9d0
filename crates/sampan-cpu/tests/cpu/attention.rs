//! Attention in reduced precision.

use sampan_cpu::{Attention, CpuContext, Group, Isa, Kernels, Mask, Matrix, Precision};

use crate::quantized::{FAST_TOLERANCE, compute_error, make_random_floats};

const HEADS: usize = 2;

/// Runs self-attention over consecutive sequences. Each row of `qkv` has a query, a key and a value.
fn attend(
    isa: Isa,
    precision: Precision,
    qkv: &[f32],
    lengths: &[usize],
    mask: &[f32],
) -> Vec<f32> {
    let row_count = mask.len();
    let width = qkv.len() / row_count / 3;
    let mut groups = Vec::new();
    let mut start = 0;
    for length in lengths {
        let rows = start..start + length;
        groups.push(Group {
            queries: rows.clone(),
            keys: rows,
            first_value: start,
            mask_start: start,
        });
        start += length;
    }
    let [query, key, value] = [0, 1, 2]
        .map(|part| Matrix::with_stride(&qkv[part * width..], row_count, width, 3 * width));
    let attention = Attention {
        positions: None,
        query,
        key,
        value,
        heads: HEADS,
        scale: 0.5,
        mask: Some(Mask {
            data: mask,
            head_stride: 0,
            query_stride: 0,
            varies_by_key: true,
        }),
        groups: &groups,
        dropout: None,
        precision,
    };
    let mut out = vec![f32::NAN; row_count * width];
    f32::attention(CpuContext::new(isa, None), &attention, &mut out).unwrap();
    out
}

#[test]
fn a_long_sequence_is_accurate_and_independent_of_its_batch() {
    for (length, head_width) in [(257, 32), (401, 26), (300, 72)] {
        let width = HEADS * head_width;
        let qkv = make_random_floats((length + 9) * 3 * width, 1);
        // Only the second sequence has a masked key.
        let mut mask = vec![0.0; length + 9];
        mask[length + 8] = -1e4;
        for isa in Isa::available() {
            let exact = attend(isa, Precision::Exact, &qkv, &[length, 9], &mask);
            let batch = attend(isa, Precision::Fast, &qkv, &[length, 9], &mask);
            let alone = attend(
                isa,
                Precision::Fast,
                &qkv[..length * 3 * width],
                &[length],
                &mask[..length],
            );
            assert_eq!(batch[..length * width], alone);
            let expected: Vec<f64> = exact.into_iter().map(f64::from).collect();
            let error = compute_error(&alone, &expected);
            assert!(error < 2.0 * FAST_TOLERANCE, "{error} on {isa:?}");
            assert_eq!(error > 0.0, cfg!(target_arch = "x86_64"));
        }
    }
}

#[test]
fn a_masked_key_does_not_affect_the_result() {
    let width = HEADS * 32;
    let qkv = make_random_floats(260 * 3 * width, 2);
    let mut with_outlier = qkv.clone();
    with_outlier[260 * 3 * width - width..].fill(1e6);
    let mut mask = vec![0.0; 260];
    mask[259] = -1e4;
    for isa in Isa::available() {
        let [expected, actual] =
            [&qkv, &with_outlier].map(|qkv| attend(isa, Precision::Int8, qkv, &[260], &mask));
        assert_eq!(actual, expected);
    }
}
