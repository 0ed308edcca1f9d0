//! Convolution of channels-last images. The algorithm depends only on the filter's shape, so a new
//! image size needs no preparation.

mod dense;
mod depthwise;
mod filter;
mod fused;
mod params;
mod winograd;

pub use self::filter::Filter;
pub(crate) use self::filter::convolve;
pub use self::fused::FeedForwardFilters;
pub(crate) use self::fused::{convolve_feed_forward, convolve_separable};
pub use self::params::{Convolution, InputQuantization, WindowAxis};
