//! Converts between nested arguments and the flat lists of values that regions take.

use sampan_ir::{Arg, Value};

/// Returns the values in the nested lists of `args`, depth first.
pub fn flatten_values(args: &[Arg]) -> Vec<Value> {
    let mut values = Vec::new();
    for arg in args {
        match arg {
            Arg::Value(value) => values.push(*value),
            Arg::List(items) => values.extend(flatten_values(items)),
            _ => {}
        }
    }
    values
}

/// The inverse of `flatten_values`: copies `structure`, taking its values from `values`.
pub fn replace_values(structure: &[Arg], values: &mut dyn Iterator<Item = Value>) -> Vec<Arg> {
    let replace_arg = |arg: &Arg| match arg {
        Arg::Value(_) => values.next().map_or(Arg::None, Arg::from),
        Arg::List(items) => Arg::List(replace_values(items, values)),
        other => other.clone(),
    };
    structure.iter().map(replace_arg).collect()
}
