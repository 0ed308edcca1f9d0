//! Compares the image kernels with the reference interpreter.

use proptest::prelude::*;
use proptest::sample::select;

use crate::kernels::{any_float_dtype, check_op, format_optional};
use crate::support::*;

fn any_channel_count() -> impl Strategy<Value = usize> {
    select(&[2, 3, 8, 15, 16, 17, 24, 40, 70][..])
}

fn any_image_shape() -> impl Strategy<Value = [usize; 3]> {
    (1..3usize, 1..15usize, 1..28usize).prop_map(Into::into)
}

fn any_activation() -> impl Strategy<Value = &'static str> {
    select(&["none", "\"relu\"", "\"relu6\"", "\"hardswish\"", "\"silu\""][..])
}

proptest! {
    #![proptest_config(make_proptest_config(40))]

    #[test]
    fn convolution(
        dtype in any_float_dtype(),
        [batch, height, width] in any_image_shape(),
        (inputs, outputs, groups) in prop_oneof![
            (any_channel_count(), any_channel_count(), Just(1)),
            (Just(1), Just(1), any_channel_count()),
            (1..4usize, 1..6usize, 2..4usize),
        ],
        [rows, columns] in prop::array::uniform2(select(&[1, 1, 2, 3, 3, 5][..])),
        [stride, dilation] in prop::array::uniform2(prop::array::uniform2(select(&[1, 1, 1, 2][..]))),
        padding in prop::array::uniform4(0..3),
        activation in any_activation(),
        [same, affine, gate] in any::<[bool; 3]>(),
    ) {
        let operands: [(&str, &[usize]); 5] = [
            ("x", &[batch, height, width, inputs * groups]),
            ("w", &[rows, columns, inputs, outputs * groups]),
            ("wb", &[outputs * groups]),
            ("ws", &[outputs * groups]),
            ("g", &[batch, 1, 1, inputs * groups]),
        ];
        let compute_extent = |size: usize, axis: usize| (size - 1) * dilation[axis];
        prop_assume!(same || (height > compute_extent(rows, 0) && width > compute_extent(columns, 1)));
        let affine = format_optional(affine, "%ws");
        let gate = format_optional(gate, "%g");
        check_op(dtype, &operands, &format!(
            "fused_conv2d(%x, %w, %wb, {stride:?}, {padding:?}, {dilation:?}, {groups}, {same}, \
             none, {activation}, {affine}, {affine}, {gate})"
        ));
    }

    #[test]
    fn winograd_with_a_residual(
        dtype in any_float_dtype(),
        [batch, height, width] in any_image_shape(),
        [inputs, outputs] in prop::array::uniform2(16..40usize),
        activation in any_activation(),
    ) {
        let operands: [(&str, &[usize]); 3] = [
            ("x", &[batch, height, width, inputs]),
            ("w", &[3, 3, inputs, outputs]),
            ("r", &[batch, height, width, outputs]),
        ];
        let call = format!("fused_conv2d(%x, %w, same=true, residual=%r, activation={activation})");
        check_op(dtype, &operands, &call);
    }

    #[test]
    fn separable_convolution(
        dtype in any_float_dtype(),
        [batch, height, width] in any_image_shape(),
        (inputs, outputs, size) in (any_channel_count(), any_channel_count(), 2..6usize),
        (first, second) in (any_activation(), any_activation()),
    ) {
        let operands: [(&str, &[usize]); 4] = [
            ("x", &[batch, height, width, inputs]),
            ("wd", &[size, size, 1, inputs]),
            ("w", &[1, 1, inputs, outputs]),
            ("r", &[batch, height, width, outputs]),
        ];
        check_op(dtype, &operands, &format!(
            "fused_separable_conv2d(%x, %wd, %w, {inputs}, same=true, residual=%r, \
             depthwise_activation={first}, activation={second})"
        ));
    }

    #[test]
    fn feedforward_convolution(
        dtype in any_float_dtype(),
        [batch, height, width] in any_image_shape(),
        [inputs, hidden, outputs] in prop::array::uniform3(any_channel_count()),
        (size, stride) in (select(&[3, 5, 7][..]), 1..3),
        activation in select(&["gelu", "relu", "hardswish"][..]),
        (producer, adds_input) in (0..3, any::<bool>()),
    ) {
        let outputs = if adds_input { inputs } else { outputs };
        let operands: [(&str, &[usize]); 8] = [
            ("x", &[batch, height, width, inputs]),
            ("w1", &[1, 1, inputs, hidden]),
            ("w2", &[1, 1, hidden, outputs]),
            ("wb1", &[hidden]),
            ("wb2", &[outputs]),
            ("wd", &[size, size, 1, inputs]),
            ("wdb", &[inputs]),
            ("g", &[batch, 1, 1, inputs]),
        ];
        let producer = match producer {
            0 => String::new(),
            1 => ", gate=%g".into(),
            _ => format!(
                ", depthwise_weight=%wd, depthwise_bias=%wdb, groups={inputs}, \
                 stride=[{stride}, 1], same=true"
            ),
        };
        check_op(dtype, &operands, &format!(
            "fused_conv_feedforward(%x, %w1, %w2, {activation:?}, %wb1, %wb2, {adds_input}{producer})"
        ));
    }

    #[test]
    fn pooling(
        dtype in any_float_dtype(),
        [batch, height, width] in any_image_shape(),
        (channels, kind) in (any_channel_count(), select(&["max", "avg"][..])),
        [size, stride] in prop::array::uniform2(prop::array::uniform2(2..4)),
        [exclusive, adaptive] in any::<[bool; 2]>(),
    ) {
        check_op(dtype, &[("x", &[batch, height, width, channels])], &format!(
            "pool_windows(%x, {kind:?}, {size:?}, {stride:?}, [1, 1, 1, 1], \
             exclusive={exclusive}, adaptive={adaptive})"
        ));
    }

    #[test]
    fn transpose_to_channels_last(dtype in any_float_dtype(), [batch, height, width] in any_image_shape()) {
        check_op(dtype, &[("x", &[batch, 3, 9 * height, 9 * width])], "transpose(%x, [0, 2, 3, 1])");
    }
}

/// Reshapes and transposes between convolutions, with the number of transposes that they may leave.
const LAYOUT_CHANGES: [(&str, usize); 5] = [
    (
        "%s = reshape(%a, [0, 2, 3, 4, 5])\n%t = transpose(%s, [0, 2, 1, 3, 4])\n%b = flatten(%t, 1, 2)",
        3,
    ),
    (
        "%s = flatten(%a, 2, 3)\n%t = tanh(%s)\n%b = unsqueeze(%t, [-2])",
        2,
    ),
    (
        "%s = flatten(%a, 2, 3)\n%t = transpose(%s, [0, 2, 1])\n%u = softmax(%t)\n%v = transpose(%u, [0, 2, 1])\n%b = reshape(%v, [0, 6, 2, 10])",
        4,
    ),
    // The third transpose is that of the gate, which has one pixel.
    (
        "%s = mean(%a, [2, 3], true)\n%t = flatten(%s, 1, 3)\n%u = reshape(%t, [0, 6, 1, 1])\n%b = multiply(%a, %u)",
        3,
    ),
    (
        "%s = flatten(%a, 1, 2)\n%t = tanh(%s)\n%b = reshape(%t, [0, 6, 10, 2])",
        4,
    ),
];

#[test]
fn images_stay_channels_last_across_reshapes() {
    for (change, max_transpose_count) in LAYOUT_CHANGES {
        let program = parse(&format!(
            "input %x: float32[d0, 3, 4, 5]\ninput %w: float32[6, 3, 1, 1]\ninput %w2: float32[2, 6, 1, 1]
             %a = conv2d(%x, %w)\n{change}\n%out = conv2d(%b, %w2)\noutput \"\" = %out"
        ));
        for batch_size in [0, 1, 3] {
            assert_matches_reference(&program, &make_random_inputs(&program, batch_size));
        }
        let (program, _) = with_constant_weights(&program, &make_random_inputs(&program, 1));
        let model = sampan::Model::from_program(program, &sampan::Options::default()).unwrap();
        let transpose_count = model.report().optimized_ops["transpose"];
        assert!(
            transpose_count <= max_transpose_count,
            "{transpose_count} transposes for {change}"
        );
    }
}
