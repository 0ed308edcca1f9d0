//! Adapts any text encoder to one set of inputs, and runs token sequences through it in batches.

mod assets;
mod batches;
mod builder;
mod compiled;
mod input_role;

pub use self::assets::ModelAssets;
pub use self::batches::Padding;
pub use self::builder::EncoderBuilder;
pub use self::compiled::{Encoder, EncoderSpec, RowOutputs, build_inputs, slice_tokens};
pub use self::input_role::InputRole;
