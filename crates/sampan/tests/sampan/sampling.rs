//! Compares the kernels that gather, scan, pool regions and multiply quantised values with the reference
//! interpreter.

use proptest::prelude::*;
use proptest::sample::select;
use sampan::DType;

use crate::kernels::{any_float_dtype, any_size, check_op};
use crate::support::*;

proptest! {
    #![proptest_config(make_proptest_config(32))]

    #[test]
    fn weighted_gather(dtype in any_float_dtype(), [outer, count, inner] in [1..4usize, 0..40, 0..70], term_count in 1..6usize) {
        let inputs: [(_, &[usize]); 3] = [("x", &[outer, 4, inner]), ("i", &[count, term_count]), ("w", &[count, term_count])];
        check_op(dtype, &inputs, "%j = subtract(%i, 1)\nweighted_gather(%x, %j, %w, 1)");
        check_op(dtype, &[("x", &[inner, 4]), inputs[1], inputs[2]], "weighted_gather(%x, %i, %w, 1)");
    }

    #[test]
    fn accumulate(dtype in any_float_dtype(), rows in any_size(), columns in 0..20usize, axis in 0..2, combiner in select(&["prod", "max", "min", "logaddexp"][..])) {
        check_op(dtype, &[("x", &[rows, columns])], &format!("accumulate(%x, {combiner}, {axis})"));
    }

    #[test]
    fn index_combine(dtype in any_float_dtype(), count in 0..9usize, width in any_size(), combiner in select(&["prod", "max", "min"][..])) {
        let inputs: [(_, &[usize]); 3] = [("x", &[2, 4, width]), ("i", &[count]), ("y", &[2, count, width])];
        check_op(dtype, &inputs, &format!("index_combine(%x, %i, 1, %y, {combiner})"));
    }

    #[test]
    fn searchsorted(dtype in any_float_dtype(), length in any_size(), count in 0..70usize, right in any::<bool>()) {
        let inputs: [(_, &[usize]); 2] = [("x", &[3, length]), ("y", &[3, count])];
        let setup = "%m = abs(%x)\n%sorted = cumsum(%m, 1)\n%v = multiply(%y, 9)";
        check_op(dtype, &inputs, &format!("{setup}\nsearchsorted(%sorted, %v, {right})"));
    }

    #[test]
    fn align_regions(channels in any_size(), count in 0..6usize, sampling_ratio in -1..3, aligned in any::<bool>()) {
        let inputs: [(_, &[usize]); 3] = [("x", &[4, 7, 9, channels]), ("boxes", &[count, 4]), ("i", &[count])];
        check_op(DType::F64, &inputs, &format!("align_regions(%x, %boxes, %i, [2, 3], 11.0, {sampling_ratio}, {aligned})"));
    }

    #[test]
    fn pool_regions(dtype in any_float_dtype(), channels in any_size(), count in 0..30usize, pooling in select(&["max", "avg"][..])) {
        let inputs: [(_, &[usize]); 3] = [("x", &[4, 2, 5, channels]), ("i", &[count]), ("ibounds", &[count, 4])];
        check_op(dtype, &inputs, &format!("pool_regions(%x, %i, %ibounds, {pooling})"));
    }

    #[test]
    fn quantized_convolution([channels, filters] in [any_size(), any_size()], size in 1..4usize, rounds_half_away in any::<bool>(), has_integer_weights in any::<bool>()) {
        let inputs: [(_, &[usize]); 4] = [("x", &[2, 5, 7, channels]), ("w", &[size, size, channels, filters]), ("wsteps", &[filters]), ("wb", &[filters])];
        let rounding = if has_integer_weights { "rint" } else { "abs" };
        let setup = format!("%wide = multiply(%w, 127)\n%integers = {rounding}(%wide)\n%weight = multiply(%integers, %wsteps)");
        check_op(DType::F32, &inputs, &format!("{setup}\nquantized_conv2d(%x, %weight, 160.0, [-128, 127], {rounds_half_away}, %wb, [1, 2], [1, 0, 1, 1])"));
    }
}
