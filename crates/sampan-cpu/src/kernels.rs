//! The kernels that exist for each floating-point type.

use crate::{
    AdamW, AllocResult, Attention, Convolution, CpuContext, Crf, FeedForward, Filter, Float, Ids,
    Linear, Lookup, Matrix, Norm, PackedMatrix, Pooling, Precision, SelfAttention, Slab, Viterbi,
    WindowAxis, Workspace,
};

/// Declares each kernel once. Calling through a trait instead of generic functions compiles the
/// kernels in this crate, at its optimisation level, and not again in each caller.
macro_rules! kernels {
    ($($(#[$doc:meta])+ fn $name:ident($($arg:ident: $ty:ty),+) $(-> $result:ty)? = $body:path;)+) => {
        /// The kernels that exist for both `f32` and `f64`. Each writes all of its `out`.
        pub trait Kernels: Float {
            $($(#[$doc])+ fn $name($($arg: $ty),+) $(-> $result)?;)+
        }

        kernels!(@impl f32; $($name($($arg: $ty),+) $(-> $result)? = $body;)+);
        kernels!(@impl f64; $($name($($arg: $ty),+) $(-> $result)? = $body;)+);
    };
    (@impl $float:ty; $($name:ident($($arg:ident: $ty:ty),+) $(-> $result:ty)? = $body:path;)+) => {
        impl Kernels for $float {$(
            #[inline(never)]
            fn $name($($arg: $ty),+) $(-> $result)? {
                $body($($arg),+)
            }
        )+}
    };
}

kernels! {
    /// Packs a matrix for repeated use as weights. It is quantized where `precision` allows that
    /// and it is faster.
    fn pack(cpu: CpuContext, matrix: Matrix<Self>, precision: Precision, slab: &mut Slab) -> AllocResult<PackedMatrix<Self>> = PackedMatrix::new;
    /// Applies a dense layer to the rows of `x` and adds `residual`.
    fn linear(cpu: CpuContext, x: Matrix<Self>, layer: Linear<Self>, residual: Option<&[Self]>, out: &mut [Self]) -> AllocResult = crate::gemm::linear;
    /// The largest probability of each row after a dense layer and a softmax, and its column.
    fn find_top_classes(cpu: CpuContext, x: Matrix<Self>, layer: Linear<Self>, probabilities: &mut [Self], indices: &mut [i64]) -> AllocResult = crate::top_class::find_top_classes;
    /// Multiplies the `count` pairs of matrices that `pair` gives.
    fn matmul(cpu: CpuContext, count: usize, pair: &crate::gemm::Pairs<Self>, out: &mut [Self]) -> AllocResult = crate::gemm::multiply_batched;
    /// Packs a filter for repeated use. A pointwise one is quantized as `pack` quantizes a matrix.
    fn filter(cpu: CpuContext, weights: Matrix<Self>, windows: [WindowAxis; 2], groups: usize, quantization: (Precision, crate::LayerKind), slab: &mut Slab) -> AllocResult<Filter<Self>> = Filter::new;
    /// Convolves channels-last images.
    fn convolve(cpu: CpuContext, filter: &Filter<Self>, params: &Convolution<Self>, out: &mut [Self]) -> AllocResult = crate::convolution::convolve;

    /// Applies a depthwise filter as `params` says, and then a pointwise one with its epilogue.
    fn convolve_separable(cpu: CpuContext, filters: [&Filter<Self>; 2], params: &Convolution<Self>, epilogue: &crate::Epilogue<Self>, out: &mut [Self]) -> AllocResult = crate::convolution::convolve_separable;
    /// Applies the gate or the depthwise filter as `params` says, and then two pointwise filters.
    fn convolve_feed_forward(cpu: CpuContext, filters: &crate::FeedForwardFilters<Self>, params: &Convolution<Self>, out: &mut [Self]) -> AllocResult = crate::convolution::convolve_feed_forward;
    /// Pools channels-last images.
    fn pool(cpu: CpuContext, params: &Pooling<Self>, out: &mut [Self]) = crate::pooling::pool;
    /// Computes weighted sums of rows.
    fn gather_weighted(cpu: CpuContext, params: &crate::WeightedGather<Self>, out: &mut [Self]) = crate::resampling::gather_weighted;
    /// Averages bilinear samples in the bins of regions.
    fn align_regions(cpu: CpuContext, params: &crate::RoiAlign<Self>, out: &mut [Self]) = crate::resampling::align_regions;
    /// Pools rectangles of channels-last images.
    fn pool_regions(cpu: CpuContext, params: &crate::RegionPooling<Self>, out: &mut [Self]) = crate::resampling::pool_regions;
    /// Applies NMS to the boxes of one image.
    fn select_boxes(params: &crate::NmsParams, boxes: crate::ScoredBoxes<Self>) -> Vec<crate::Detection> = crate::suppression::select_boxes;
    /// Applies Matrix NMS to the boxes of one image.
    fn decay_scores(params: &crate::NmsParams, decay: crate::ScoreDecay, boxes: crate::ScoredBoxes<Self>) -> Vec<crate::Detection> = crate::suppression::decay_scores;
    /// The running logarithm of the sum of exponentials along the axis.
    fn accumulate_log_sum(cpu: CpuContext, x: crate::AxisView, out: &mut [Self]) = crate::reduce::accumulate_log_sum;
    /// Normalises each row of `x + residual`.
    fn layer_norm(cpu: CpuContext, x: &[Self], residual: Option<&[Self]>, norm: Norm<Self>, out: &mut [Self]) = crate::norm::layer_norm;
    /// Evenly spaced numbers.
    fn fill_arange(cpu: CpuContext, start: f64, step: f64, out: &mut [Self]) = crate::arange::fill_float_arange;
    /// The softmax of each row of `width` elements.
    fn softmax(cpu: CpuContext, x: &[Self], width: usize, out: &mut [Self]) = crate::softmax::softmax;
    /// Sums the looked-up rows of each token and normalises the sum, which `sum` also receives.
    fn embed(cpu: CpuContext, lookups: &[Lookup], norm: Norm<Self>, out: &mut [Self], sum: Option<&mut [Self]>) = crate::embedding::embed;
    /// Scaled dot-product attention.
    fn attention(cpu: CpuContext, attention: &Attention<Self>, out: &mut [Self]) -> AllocResult = crate::attention::attention;
    /// A whole self-attention block over the rows of `x`.
    fn self_attention(cpu: CpuContext, x: &[Self], block: &SelfAttention<Self>, workspace: &mut Workspace, out: &mut [Self]) -> AllocResult = crate::encoder::self_attention;
    /// A whole feed-forward block over the rows of `x`.
    fn feed_forward(cpu: CpuContext, x: &[Self], block: &FeedForward<Self>, out: &mut [Self]) -> AllocResult = crate::encoder::feed_forward;
    /// Writes the best path of each sequence, padded with 0, and its score. Returns the sequence
    /// and step of the first NaN, if there is one.
    fn viterbi(cpu: CpuContext, params: &Viterbi<Self>, scores: &mut [Self], paths: &mut [i64]) -> AllocResult<Option<(usize, usize)>> = crate::viterbi::viterbi;

    /// The loss of each sequence and, if requested, the gradients of the potentials and of the
    /// transitions.
    fn crf(cpu: CpuContext, params: &Crf<Self>, out: [&mut [Self]; 3]) = crate::backward::crf;
    /// The gradients of a layer norm's input, scale and bias.
    fn layer_norm_grad(cpu: CpuContext, x: &[Self], grad: &[Self], norm: Norm<Self>, out: [&mut [Self]; 3]) -> AllocResult = crate::backward::layer_norm_grad;
    /// The gradient of the queries and, in the last two thirds of `out`, of the keys and values.
    fn attention_grad(cpu: CpuContext, attention: &Attention<Self>, grad: Matrix<Self>, query_grad: &mut [Self], out: &mut [Self]) -> AllocResult = crate::backward::attention_grad;
    /// Adds each row of `x` to the row of `out` at its id. An id of -1 is skipped.
    fn sum_rows(cpu: CpuContext, x: &[Self], ids: Ids, width: usize, out: &mut [Self]) = crate::backward::sum_rows;
    /// Updates a parameter and its two moments.
    fn adamw(cpu: CpuContext, settings: &AdamW, grad: &[Self], moments: [&mut [Self]; 2], parameter: &mut [Self]) = crate::backward::adamw;
}
