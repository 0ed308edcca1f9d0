//! The operands and attributes of one op.

use sampan_ir::schema::Schema;
use sampan_ir::{Arg, Builder, Error, Result, Scalar, Value, fail, require};

use super::source::DeclaredType;

/// Attributes that have no effect on results.
const IGNORED_ATTRIBUTES: [&str; 12] = [
    "struct_name",
    "place",
    "stop_gradient",
    "persistable",
    "op_role",
    "op_callstack",
    "op_namescope",
    "op_device",
    "origin_id",
    "infer_flags",
    "sparse",
    "chunk_id",
];

/// A rule consumes each attribute that it implements. An unconsumed attribute is an error.
#[derive(Clone)]
pub struct Call {
    pub operands: Vec<Arg>,
    /// The declared type of the first result.
    pub declared_type: Option<DeclaredType>,
    attributes: Vec<(String, Arg)>,
}

impl Call {
    pub fn new(operands: Vec<Arg>, mut attributes: Vec<(String, Arg)>) -> Self {
        attributes.retain(|(name, _)| !IGNORED_ATTRIBUTES.contains(&&**name));
        Self {
            operands,
            declared_type: None,
            attributes,
        }
    }

    pub fn get_operand(&self, index: usize) -> Result<Arg> {
        self.operands
            .get(index)
            .cloned()
            .ok_or_else(|| Error::new(format!("operand {index} is missing")))
    }

    pub fn get_value(&self, index: usize) -> Result<Value> {
        get_value_at(&self.operands, index)
    }

    pub fn get_values(&self, index: usize) -> Result<Vec<Value>> {
        let Arg::List(items) = self.get_operand(index)? else {
            fail!("operand {index} must be a list")
        };
        (0..items.len())
            .map(|index| get_value_at(&items, index))
            .collect()
    }

    pub fn take_optional(&mut self, name: &str) -> Option<Arg> {
        let index = self
            .attributes
            .iter()
            .position(|(attribute_name, _)| attribute_name == name)?;
        Some(self.attributes.remove(index).1)
    }

    pub fn take_attribute(&mut self, name: &str) -> Result<Arg> {
        self.take_optional(name)
            .ok_or_else(|| Error::new(format!("attribute `{name}` is missing")))
    }

    pub fn take_number(&mut self, name: &str) -> Result<Scalar> {
        let Arg::Scalar(number) = self.take_attribute(name)? else {
            fail!("`{name}` must be a number")
        };
        Ok(number)
    }

    pub fn take_int(&mut self, name: &str) -> Result<i64> {
        self.take_number(name).map(Scalar::to_int)
    }

    pub fn take_float(&mut self, name: &str) -> Result<f64> {
        self.take_number(name).map(Scalar::to_float)
    }

    /// Takes a boolean attribute, which defaults to false.
    pub fn take_flag(&mut self, name: &str) -> bool {
        self.take_number(name).is_ok_and(Scalar::to_bool)
    }

    pub fn take_string(&mut self, name: &str) -> Result<String> {
        let Arg::Str(text) = self.take_attribute(name)? else {
            fail!("`{name}` must be a string")
        };
        Ok(text)
    }

    pub fn take_numbers(&mut self, name: &str) -> Result<Vec<Scalar>> {
        let make_error = || Error::new(format!("`{name}` must be a list of numbers"));
        let Arg::List(items) = self.take_attribute(name)? else {
            return Err(make_error());
        };
        let mut numbers = Vec::new();
        for item in items {
            let Arg::Scalar(number) = item else {
                return Err(make_error());
            };
            numbers.push(number);
        }
        Ok(numbers)
    }

    pub fn take_ints(&mut self, name: &str) -> Result<Vec<i64>> {
        Ok(self
            .take_numbers(name)?
            .into_iter()
            .map(Scalar::to_int)
            .collect())
    }

    pub fn take_floats(&mut self, name: &str) -> Result<Vec<f64>> {
        Ok(self
            .take_numbers(name)?
            .into_iter()
            .map(Scalar::to_float)
            .collect())
    }

    /// Adds an attribute, or replaces the one of that name.
    pub fn set_attribute(&mut self, name: &str, value: impl Into<Arg>) -> &mut Self {
        self.take_optional(name);
        self.attributes.push((name.to_owned(), value.into()));
        self
    }

    pub fn rename_attributes(&mut self, pairs: &[(&str, &str)]) -> &mut Self {
        for (from, to) in pairs {
            if let Some(value) = self.take_optional(from) {
                self.set_attribute(to, value);
            }
        }
        self
    }

    pub fn discard_attributes(&mut self, names: &[&str]) -> &mut Self {
        self.attributes
            .retain(|(name, _)| !names.contains(&&**name));
        self
    }

    /// Removes the attributes that are empty lists, so that their defaults apply.
    pub fn discard_empty_lists(&mut self) -> &mut Self {
        self.attributes
            .retain(|(_, value)| *value != Arg::List(Vec::new()));
        self
    }

    /// Builds the op `op_name`. Operands bind to the arguments in `operand_names`, where `_` skips
    /// one. Each remaining attribute binds to the argument of the same name.
    pub fn build_op(
        &mut self,
        builder: &mut Builder,
        op_name: &str,
        operand_names: &[&str],
    ) -> Result<Vec<Arg>> {
        let Some(schema) = Schema::find(op_name) else {
            fail!("there is no op `{op_name}`")
        };
        require!(
            self.operands.len() <= operand_names.len(),
            "too many operands: expected at most {}, got {}",
            operand_names.len(),
            self.operands.len()
        );
        let mut named_arguments = Vec::new();
        for (&name, operand) in operand_names.iter().zip(&self.operands) {
            if name != "_" {
                named_arguments.push((name.to_owned(), operand.clone()));
            }
        }
        named_arguments.append(&mut self.attributes);
        let arguments = schema.bind([], named_arguments, Arg::from)?;
        let results = builder
            .call(schema, arguments)?
            .into_iter()
            .map(Arg::from)
            .collect();
        let is_variadic = schema.results[0].ends_with("[]");
        Ok(if is_variadic {
            vec![Arg::List(results)]
        } else {
            results
        })
    }

    pub fn check_attributes_consumed(self) -> Result<()> {
        if let Some((name, _)) = self.attributes.first() {
            fail!("attribute `{name}` is not implemented")
        }
        Ok(())
    }
}

pub fn get_value_at(operands: &[Arg], index: usize) -> Result<Value> {
    match operands.get(index) {
        Some(Arg::Value(value)) => Ok(*value),
        Some(_) => fail!("operand {index} must be a tensor"),
        None => fail!("operand {index} is missing"),
    }
}
