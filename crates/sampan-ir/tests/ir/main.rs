//! Tests of the op generator, dimensions, the builder and the text form.

mod builder;
mod dims;
mod generator;
mod text;
