//! Describes a kernel: its source files and its compile-time options.

use std::fmt::{self, Write};
use std::sync::Arc;

use smallvec::SmallVec;

/// A kernel file of `kernels/`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum KernelSource {
    AttentionScalar,
    AttentionTensor,
    Convolution,
    Copy,
    Elementwise,
    Encode,
    Epilogue,
    Gather,
    Gemm,
    Norm,
    Pool,
    Reduce,
    Softmax,
    Viterbi,
    WeightedGather,
}

macro_rules! include_files {
    ($($name:literal),+) => { concat!($(include_str!(concat!("../kernels/", $name))),+) };
}

impl KernelSource {
    /// Returns the kernel name's prefix, the options whose values complete the name, and the code.
    fn describe(self) -> (&'static str, &'static [&'static str], &'static str) {
        match self {
            Self::AttentionScalar => (
                "attention_scalar",
                &["HEAD_WIDTH"],
                include_files!("matrix.cuh", "attention.cuh", "attention_scalar.cu"),
            ),
            Self::AttentionTensor => (
                "attention",
                &["HEAD_WIDTH", "FORMAT"],
                include_files!(
                    "matrix.cuh",
                    "ampere.cuh",
                    "hopper.cuh",
                    "attention.cuh",
                    "attention_tensor.cu"
                ),
            ),
            Self::Convolution => (
                "convolution",
                &["KIND", "ACTIVATION"],
                include_files!("matrix.cuh", "epilogue.cuh", "image.cuh", "convolution.cu"),
            ),
            Self::Copy => ("copy", &["ELEMENT"], include_files!("copy.cu")),
            Self::Elementwise => ("elementwise", &["OPS"], include_files!("elementwise.cu")),
            Self::Encode => (
                "encode",
                &["KIND", "OUTPUT_FORMAT"],
                include_files!("matrix.cuh", "image.cuh", "encode.cu"),
            ),
            Self::Epilogue => (
                "epilogue",
                &["ACTIVATION", "OUTPUT_FORMAT"],
                include_files!("matrix.cuh", "epilogue.cuh", "epilogue.cu"),
            ),
            Self::Gather => ("gather", &["ELEMENT"], include_files!("gather.cu")),
            Self::Gemm => (
                "gemm",
                &["TILE_ROWS", "TILE_COLUMNS", "ACTIVATION", "OUTPUT_FORMAT"],
                include_files!("matrix.cuh", "epilogue.cuh", "hopper.cuh", "gemm.cu"),
            ),
            Self::Norm => (
                "layer_norm",
                &["INPUT_FORMAT"],
                include_files!("matrix.cuh", "norm.cu"),
            ),
            Self::Pool => ("pool", &["KIND"], include_files!("matrix.cuh", "pool.cu")),
            Self::Reduce => ("reduce", &["KIND"], include_files!("reduce.cu")),
            Self::Softmax => ("softmax", &[], include_files!("softmax.cu")),
            Self::Viterbi => ("viterbi", &[], include_files!("viterbi.cu")),
            Self::WeightedGather => ("weighted_gather", &[], include_files!("weighted_gather.cu")),
        }
    }
}

/// The value of a preprocessor definition.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Definition {
    Number(usize),
    Text(&'static str),
    Code(Arc<str>),
}

impl From<usize> for Definition {
    fn from(number: usize) -> Self {
        Self::Number(number)
    }
}

impl From<bool> for Definition {
    fn from(flag: bool) -> Self {
        Self::Number(flag.into())
    }
}

impl From<&'static str> for Definition {
    fn from(text: &'static str) -> Self {
        Self::Text(text)
    }
}

impl From<String> for Definition {
    fn from(code: String) -> Self {
        Self::Code(code.into())
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Text(text) => f.write_str(text),
            Self::Code(code) => f.write_str(code),
        }
    }
}

/// A specialised kernel. It is built for every launch, so no text is formatted until it is compiled.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Kernel {
    source: KernelSource,
    pub thread_count: usize,
    /// The dynamic shared memory of a block.
    pub shared_bytes: usize,
    definitions: SmallVec<(&'static str, Definition), 16>,
}

impl Kernel {
    pub fn new(source: KernelSource, thread_count: usize) -> Self {
        Self {
            source,
            thread_count,
            shared_bytes: 0,
            definitions: SmallVec::new(),
        }
    }

    pub fn define(&mut self, name: &'static str, value: impl Into<Definition>) {
        self.definitions.push((name, value.into()));
    }

    /// Returns the symbol name, which profilers show.
    pub fn get_name(&self) -> String {
        let (prefix, options, _) = self.source.describe();
        let mut name = prefix.to_owned();
        for option in options {
            for (_, value) in self.definitions.iter().filter(|(key, _)| key == option) {
                write!(name, "_{value}").expect("writing to a string cannot fail");
            }
        }
        name.to_lowercase()
    }

    pub fn generate_code(&self) -> String {
        let mut code = format!(
            "#define KERNEL_NAME {}\n#define THREAD_COUNT {}\n#define SHARED_BYTES {}\n",
            self.get_name(),
            self.thread_count,
            self.shared_bytes
        );
        for (name, value) in &self.definitions {
            writeln!(code, "#define {name} {value}").expect("writing to a string cannot fail");
        }
        code + include_files!("prelude.cuh") + self.source.describe().2
    }
}
