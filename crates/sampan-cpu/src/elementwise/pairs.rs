//! Loops that compute two consecutive float functions, with the same rounding as two loops.

use bytemuck::{cast_slice, cast_slice_mut};
use sampan_types::ElementwiseFunction::{self, *};

use super::loops::Loop;
use crate::reduce::{select_max, select_min};
use crate::{DType, Float, Isa};

/// Returns the loop of `outer(inner(x, y), z)`. For `Where` it is that of `where(inner(x, y), x, z)`.
pub fn find_pair_loop(
    inner: ElementwiseFunction,
    outer: ElementwiseFunction,
    dtype: DType,
) -> Option<Loop> {
    match dtype {
        DType::F32 => find_typed_loop::<f32>(inner, outer),
        DType::F64 => find_typed_loop::<f64>(inner, outer),
        _ => None,
    }
}

fn find_typed_loop<T: Float>(
    inner: ElementwiseFunction,
    outer: ElementwiseFunction,
) -> Option<Loop> {
    macro_rules! pair_loop {
        (|$x:ident, $y:ident, $z:ident| $body:expr) => {
            |isa, args, out| zip_three(isa, args, out, |$x: T, $y, $z| $body)
        };
    }
    Some(match (inner, outer) {
        (Maximum, Minimum) => pair_loop!(|x, y, z| select_min(select_max(x, y), z)),
        (Minimum, Maximum) => pair_loop!(|x, y, z| select_max(select_min(x, y), z)),
        (Multiply, Add) => pair_loop!(|x, y, z| x * y + z),
        (GreaterThan, Where) => pair_loop!(|x, y, z| if x > y { x } else { z }),
        _ => return None,
    })
}

#[inline(always)]
fn zip_three<T: Float>(
    isa: Isa,
    args: [&[u8]; 3],
    out: &mut [u8],
    compute: impl Fn(T, T, T) -> T,
) -> bool {
    let [x, y, z] = args.map(cast_slice::<_, T>);
    let out = cast_slice_mut::<_, T>(out);
    with_simd!(
        isa,
        |_simd| for (((out, &x), &y), &z) in out.iter_mut().zip(x).zip(y).zip(z) {
            *out = compute(x, y, z);
        }
    );
    true
}
