//! Rules for linear algebra and Fourier transforms.

use sampan_ir::{Arg, Builder, DType, Dim, Value, build, fail, require};

use super::Rule::{self, Bind, Custom};
use super::results::{RuleResult, wrap_result, wrap_results};
use super::tensors;
use crate::import::call::Call;

pub fn find_rule(name: &str) -> Option<Rule> {
    Some(match name {
        "baddbmm" => Custom(tensors::translate_addmm),
        "cross" => Custom(|b, call| {
            // The axis 9 stands for none.
            let axis = Some(call.take_int("axis")?).filter(|&axis| axis != 9);
            wrap_result(b.cross(call.get_value(0)?, call.get_value(1)?, axis))
        }),
        "eigh" => Custom(|b, call| translate_eigh(b, call, "UPLO")),
        "eigvals" => Bind("eig", &["x"]),
        "eigvalsh" => {
            Custom(|b, call| translate_eigh(b, call.discard_attributes(&["is_test"]), "uplo"))
        }
        "lstsq" => Custom(translate_lstsq),
        "lu" => Custom(|b, call| {
            require!(
                call.take_flag("pivot"),
                "LU without pivoting is not implemented"
            );
            call.build_op(b, "lu", &["x"])
        }),
        "lu_unpack" => Custom(|b, call| {
            call.discard_attributes(&["unpack_ludata", "unpack_pivots"])
                .build_op(b, "lu_unpack", &["x", "pivots"])
        }),
        "matrix_rank" | "matrix_rank_tol" => Custom(translate_matrix_rank),
        "matrix_rank_atol_rtol" => Bind("matrix_rank", &["x", "atol", "rtol"]),
        "multi_dot" => Custom(|b, call| {
            let factors = call.get_values(0)?;
            let Some((&first, rest)) = factors.split_first() else {
                fail!("operand 0 must contain at least one tensor")
            };
            wrap_result(rest.iter().try_fold(first, |product, &factor| {
                b.matmul(product, factor, false, false)
            }))
        }),
        "mv" => Bind("matmul", &["x", "y"]),
        "qr" => Custom(|b, call| match &*call.take_string("mode")? {
            mode @ ("reduced" | "complete" | "r") => {
                wrap_results(b.qr(call.get_value(0)?, mode == "complete"))
            }
            other => fail!("`mode` must be reduced, complete or r, got {other:?}"),
        }),
        "slogdet" => Custom(|b, call| {
            let [sign, logarithm] = b.slogdet(call.get_value(0)?)?;
            let parts = [sign, b.cast_like(logarithm, sign)?];
            wrap_result(b.stack(&parts, 0))
        }),
        "slogdet_v2" => Bind("slogdet", &["x"]),
        "solve" => Custom(translate_solve),
        "stft" => Custom(translate_stft),
        "svdvals" => Custom(|b, call| {
            wrap_result(
                b.svd(call.get_value(0)?, false)
                    .map(|[_, values, _]| values),
            )
        }),
        _ => return None,
    })
}

fn translate_eigh(b: &mut Builder, call: &mut Call, triangle_attribute: &str) -> RuleResult {
    let is_upper = match &*call.take_string(triangle_attribute)? {
        "U" => true,
        "L" => false,
        other => fail!("`{triangle_attribute}` must be L or U, got {other:?}"),
    };
    wrap_results(b.eigh(call.get_value(0)?, is_upper))
}

/// `y` holds vectors if it is one, or if its shape is that of `x` without the last axis.
fn translate_solve(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let y = call.get_value(1)?;
    let may_equal = |(first, second): (&Dim, &Dim)| {
        first
            .as_static()
            .zip(second.as_static())
            .is_none_or(|(first, second)| first == second)
    };
    let [x_shape, y_shape] = [x, y].map(|value| &b.ty(value).shape);
    let has_vectors = y_shape.len() == 1
        || (y_shape.len() + 1 == x_shape.len() && x_shape.iter().zip(y_shape).all(may_equal));
    if !has_vectors {
        return wrap_result(b.solve(x, y));
    }
    wrap_result(build!(b, squeeze(solve(x, unsqueeze(y, &[-1])), &[-1])))
}

/// The tolerance is operand 1 or, if that is absent, the attribute.
fn translate_matrix_rank(b: &mut Builder, call: &mut Call) -> RuleResult {
    let mut tolerance: Option<Value> = call.get_value(1).ok();
    if let Ok(number) = call.take_float("tol") {
        tolerance = tolerance.or(Some(b.scalar(number, DType::F32)?));
    }
    let tolerance = tolerance.filter(|_| !call.take_flag("use_default_tol"));
    let rank = b.matrix_rank(
        call.get_value(0)?,
        tolerance,
        None,
        call.take_flag("hermitian"),
    )?;
    let dtype = if call.take_flag("is_before_paddle_3") {
        DType::I32
    } else {
        DType::I64
    };
    wrap_result(b.convert(rank, dtype))
}

/// Every driver gives the same solution where the matrix has full rank.
fn translate_lstsq(b: &mut Builder, call: &mut Call) -> RuleResult {
    let x = call.get_value(0)?;
    let driver = call.take_string("driver")?;
    let mut results = call.build_op(b, "lstsq", &["x", "y", "rcond"])?;
    let is_wide = matches!(
        &b.ty(x).shape[..],
        [.., rows, columns] if rows.as_static().zip(columns.as_static()).is_some_and(|(rows, columns)| rows <= columns)
    );
    if is_wide || driver == "gelsy" {
        results[1] = Arg::from(b.zeros([0], b.ty(x).dtype.real())?);
    }
    Ok(results)
}

fn translate_stft(b: &mut Builder, call: &mut Call) -> RuleResult {
    let frames = b.frame(
        call.get_value(0)?,
        call.take_int("n_fft")?,
        call.take_int("hop_length")?,
        -1,
    )?;
    let window = call.get_value(1)?;
    let windowed = build!(b, multiply(frames, unsqueeze(window, &[-1])))?;
    let normalization = if call.take_flag("normalized") {
        "ortho"
    } else {
        "backward"
    };
    wrap_result(b.fft_r2c(
        windowed,
        &[-2],
        normalization,
        true,
        call.take_flag("onesided"),
    ))
}
