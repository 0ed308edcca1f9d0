//! Enumerated attributes.

use crate::arg::{FromArg, ToArg};
use crate::{Arg, Builder, Result, Value};

macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $text:literal $(| $alias:literal)*,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum $name { $($variant),+ }

        impl $name {
            pub(crate) const NAMES: &[&str] = &[$($text),+];
        }

        impl ToArg for $name {
            fn to_arg(&self) -> Arg {
                Arg::Str(Self::NAMES[*self as usize].to_owned())
            }
        }

        impl FromArg for $name {
            fn from_arg(arg: &Arg) -> Option<Self> {
                match String::from_arg(arg)?.as_str() {
                    $($text $(| $alias)* => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }
    };
}

choice! {
    /// A function that a fused op applies to a matrix product.
    Activation {
        Relu = "relu",
        Gelu = "gelu",
        GeluTanh = "gelu_tanh",
        Silu = "silu",
        Tanh = "tanh",
        Sigmoid = "sigmoid",
        Hardswish = "hardswish",
        Nonnegative = "nonnegative",
        Relu1 = "relu1",
        Relu6 = "relu6",
    }
}

choice! {
    /// How dropout keeps the expected value: it divides by `1 - p` in training, or multiplies by it
    /// at inference.
    DropoutMode {
        UpscaleInTrain = "upscale_in_train",
        DownscaleInInfer = "downscale_in_infer" | "downgrade_in_infer",
    }
}

choice! {
    /// Whether the channels are the second axis or the last, whatever the rank.
    Layout {
        ChannelsFirst = "NCHW" | "NC" | "NCL" | "NCW" | "NCDHW" | "AnyLayout",
        ChannelsLast = "NHWC" | "NLC" | "NWC" | "NDHWC",
    }
}

choice! {
    /// Paddle's padding algorithm.
    Padding {
        Explicit = "EXPLICIT",
        Same = "SAME",
        Valid = "VALID",
    }
}

choice! {
    /// The reduction over a pooling window.
    Pooling {
        Max = "max",
        Average = "avg",
    }
}

choice! {
    /// The interpolation method.
    Sampling {
        Nearest = "nearest",
        Linear = "bilinear" | "linear" | "trilinear",
        Cubic = "bicubic",
    }
}

choice! {
    /// The padding mode for values outside the input.
    Border {
        Constant = "constant" | "zeros",
        Reflect = "reflect" | "reflection",
        Replicate = "replicate" | "border" | "edge",
        Circular = "circular",
    }
}

choice! {
    /// The cell of a recurrent layer.
    Cell {
        Lstm = "LSTM",
        Gru = "GRU",
        Tanh = "RNN_TANH",
        Relu = "RNN_RELU",
    }
}

choice! {
    /// The reduction over a sequence. `SQRT` is the sum divided by the square root of the length.
    SequencePoolType {
        Average = "AVERAGE",
        Sum = "SUM",
        Sqrt = "SQRT",
        Max = "MAX",
        First = "FIRST",
        Last = "LAST",
    }
}

choice! {
    /// How the losses of a batch are combined.
    Reduction {
        Mean = "mean",
        Sum = "sum",
        Each = "none",
    }
}

choice! {
    /// An associative function of two elements. `max` and `min` propagate NaN.
    Combiner {
        Product = "prod" | "mul" | "multiply",
        Max = "max" | "amax" | "MAX",
        Min = "min" | "amin" | "MIN",
        LogAddExp = "logaddexp",
    }
}

choice! {
    /// A distribution whose sampler may need any number of random bits.
    Distribution {
        Binomial = "binomial",
        Gamma = "gamma",
        Poisson = "poisson",
    }
}

impl Activation {
    /// Builds the activation of `x`.
    pub fn build(self, builder: &mut Builder, x: Value) -> Result<Value> {
        match self {
            Self::Relu => builder.relu(x),
            Self::Gelu => builder.gelu(x, false),
            Self::GeluTanh => builder.gelu(x, true),
            Self::Silu => builder.silu(x),
            Self::Tanh => builder.tanh(x),
            Self::Sigmoid => builder.sigmoid(x),
            Self::Hardswish => builder.hardswish(x),
            // Unlike `relu`, this keeps NaN.
            Self::Nonnegative => builder.maximum(x, 0),
            Self::Relu1 => builder.hardtanh(x, 0, 1),
            Self::Relu6 => builder.relu6(x),
        }
    }
}

impl DropoutMode {
    /// Whether dropout at this rate returns its input unchanged.
    pub fn is_identity(self, rate: f64, training: bool) -> bool {
        rate == 0.0 || (!training && self == Self::UpscaleInTrain)
    }
}
