//! Less common layers.

use crate::ops::{Bilinear, Maxout, SpectralNorm, Swiglu};
use crate::{Builder, DType, Operand, Result, Value, build, require};

pub fn bilinear(b: &mut Builder, op: &Bilinear) -> Result<Value> {
    let projected = b.einsum("bi,oij->boj", &[op.x, op.weight])?;
    let out = build!(b, dot(projected, unsqueeze(op.y, &[1])))?;
    op.bias.map_or(Ok(out), |bias| b.add(out, bias))
}

pub fn maxout(b: &mut Builder, op: &Maxout) -> Result<Value> {
    require!(
        op.groups > 0,
        "`groups` must be positive, got {}",
        op.groups
    );
    let axis = b.resolve_axis(op.x, op.axis)? as i64;
    build!(
        b,
        max(
            unflatten(op.x, axis, &[-1, op.groups].map(Operand::from)),
            &[axis + 1],
            false
        )
    )
}

pub fn swiglu(b: &mut Builder, op: &Swiglu) -> Result<Value> {
    let (gate, value) = match op.y {
        Some(y) => (op.x, y),
        None => {
            let halves = build!(b, split(op.x, scalar(2, DType::I64), -1))?;
            (halves[0], halves[1])
        }
    };
    build!(b, multiply(silu(gate), value))
}

pub fn spectral_norm(b: &mut Builder, op: &SpectralNorm) -> Result<Value> {
    require!(
        (0..=1024).contains(&op.power_iters),
        "`power_iters` must be from 0 to 1024, got {}",
        op.power_iters
    );
    let normalize = |b: &mut Builder, vector| {
        build!(
            b,
            divide(vector, add(p_norm(vector, 2.0, &[], false), op.eps))
        )
    };
    let matrix = build!(b, flatten(move_axis(op.weight, op.dim, 0), 1, -1))?;
    let mut u = b.flatten_all(op.u)?;
    let mut v = b.flatten_all(op.v)?;
    for _ in 0..op.power_iters {
        v = b.matmul(u, matrix, false, false)?;
        v = normalize(b, v)?;
        u = b.matmul(matrix, v, false, false)?;
        u = normalize(b, u)?;
    }
    build!(
        b,
        divide(op.weight, dot(u, matmul(matrix, v, false, false)))
    )
}
