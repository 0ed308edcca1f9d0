//! The layers of a post-LN transformer encoder (Vaswani et al. 2017, arXiv:1706.03762), built from
//! unfused ops.

use sampan_ir::{Activation, Builder, DType, Dim, Result, Type, Value, fail, require};

use super::encoder_config::{EncoderConfig, Head};
use crate::{ParameterizedProgram, Parameters};

/// The attention bias of a padding key. It is negative enough for padding removal to be provably
/// safe with any weights.
const MASK_BIAS: f64 = -1e9;

/// The outputs of a program, with their names.
pub type Outputs = Vec<(&'static str, Value)>;

/// The inputs of an encoder, each int64 with shape `[batch, length]`.
pub struct Inputs {
    pub input_ids: Value,
    pub token_type_ids: Option<Value>,
    pub position_ids: Option<Value>,
    pub attention_mask: Value,
}

/// The settings of the encoder layers that each architecture determines in its own way.
pub struct LayerSettings {
    /// `None` means four times the hidden size.
    pub intermediate_size: Option<i64>,
    pub activation: Activation,
    pub epsilon: f64,
}

/// A dense layer whose weight is `[outputs, inputs]`, as in PyTorch.
#[derive(Clone, Copy)]
pub struct Dense {
    pub weight: Value,
    pub bias: Option<Value>,
}

impl Dense {
    pub fn apply(self, b: &mut Builder, x: Value) -> Result<Value> {
        let product = b.matmul(x, self.weight, false, true)?;
        self.bias.map_or(Ok(product), |bias| b.add(product, bias))
    }
}

/// A layer norm over the last axis.
#[derive(Clone, Copy)]
pub struct Norm {
    pub scale: Value,
    pub bias: Option<Value>,
    pub epsilon: f64,
}

impl Norm {
    pub fn apply(self, b: &mut Builder, x: Value) -> Result<Value> {
        let width = b.ty(self.scale).shape[0].as_static().unwrap_or(-1);
        b.layer_norm(x, &[width], Some(self.scale), self.bias, self.epsilon)
    }
}

/// Builds a program from a checkpoint's tensors, and tracks which of them it uses.
pub struct ModelBuilder<'a> {
    pub config: &'a EncoderConfig,
    pub builder: Builder,
    pub unused_tensors: Parameters,
    used_tensors: Parameters,
}

impl<'a> ModelBuilder<'a> {
    pub fn new(config: &'a EncoderConfig, tensors: Parameters) -> Self {
        Self {
            config,
            builder: Builder::new(),
            unused_tensors: tensors,
            used_tensors: Parameters::new(),
        }
    }

    pub fn finish(self, outputs: Outputs) -> ParameterizedProgram {
        ParameterizedProgram {
            program: self.builder.finish(outputs),
            parameters: self.used_tensors,
        }
    }

    pub fn add_inputs(&mut self, has_token_types: bool) -> Inputs {
        let ty = Type::new(DType::I64, [Dim::input(0), Dim::input(1)]);
        let input_ids = self.builder.input("input_ids", ty.clone());
        let mut token_type_ids = None;
        let mut position_ids = None;
        if has_token_types {
            token_type_ids = Some(self.builder.input("token_type_ids", ty.clone()));
        } else if self.config.head == Head::SpanExtraction {
            // UIE-M attends to its padding, so the positions of the padding affect the results.
            position_ids = Some(self.builder.input("position_ids", ty.clone()));
        }
        let attention_mask = self.builder.input("attention_mask", ty);
        Inputs {
            input_ids,
            token_type_ids,
            position_ids,
            attention_mask,
        }
    }

    /// Builds consecutive positions from `offset`, or adds `offset` to the `position_ids` input.
    pub fn build_sequential_positions(&mut self, inputs: &Inputs, offset: i64) -> Result<Value> {
        let b = &mut self.builder;
        if let Some(position_ids) = inputs.position_ids {
            return b.add(position_ids, offset);
        }
        let length = b.size(inputs.input_ids, 1)?;
        let end = b.add(length, offset)?;
        let positions = b.arange(offset, Some(end), 1, None)?;
        b.unsqueeze(positions, &[0])
    }

    /// Builds RoBERTa's positions: `cumsum(is_token) * is_token + pad_token_id`.
    pub fn build_positions_from_ids(
        &mut self,
        inputs: &Inputs,
        pad_token_id: i64,
    ) -> Result<Value> {
        let b = &mut self.builder;
        let is_token = b.not_equal(inputs.input_ids, pad_token_id)?;
        let is_token = b.cast(is_token, DType::I64)?;
        let token_counts = b.cumsum(is_token, Some(1))?;
        let positions = b.multiply(token_counts, is_token)?;
        b.add(positions, pad_token_id)
    }

    /// Looks up the word, position and token type embeddings. The word `padding_index` gives zeros.
    pub fn build_embeddings(
        &mut self,
        inputs: &Inputs,
        positions: Option<Value>,
        padding_index: Option<i64>,
    ) -> Result<Vec<Value>> {
        let mut embeddings = vec![self.build_lookup(
            "word",
            inputs.input_ids,
            self.config.vocabulary_size,
            padding_index,
        )?];
        if let Some(positions) = positions {
            embeddings.push(self.build_lookup(
                "position",
                positions,
                self.config.max_positions,
                None,
            )?);
        }
        if let Some(token_type_ids) = inputs.token_type_ids {
            embeddings.push(self.build_lookup("token_type", token_type_ids, None, None)?);
        }
        Ok(embeddings)
    }

    /// Looks up `ids` in the table `{table_name}_embeddings`.
    pub fn build_lookup(
        &mut self,
        table_name: &str,
        ids: Value,
        row_count: Option<i64>,
        padding_index: Option<i64>,
    ) -> Result<Value> {
        let name = format!(
            "{}embeddings.{table_name}_embeddings.weight",
            self.config.prefix
        );
        let table = self.load_parameter(&name, &[row_count, Some(self.config.embedding_size)])?;
        self.builder.embedding(ids, table, padding_index)
    }

    pub fn sum_embeddings(&mut self, embeddings: &[Value]) -> Result<Value> {
        embeddings[1..]
            .iter()
            .try_fold(embeddings[0], |sum, &embedding| {
                self.builder.add(sum, embedding)
            })
    }

    /// Builds the input of the first layer from the sum of `embeddings`.
    pub fn normalize_embeddings(&mut self, embeddings: &[Value], epsilon: f64) -> Result<Value> {
        let EncoderConfig {
            ref prefix,
            naming,
            hidden_size,
            embedding_size,
            ..
        } = *self.config;
        let sum = self.sum_embeddings(embeddings)?;
        let x = self.build_layer_norm(
            &format!("{prefix}embeddings.{}", naming.embedding_norm),
            sum,
            epsilon,
        )?;
        if embedding_size == hidden_size {
            return Ok(x);
        }
        self.build_dense(&format!("{prefix}embeddings_project"), x, Some(hidden_size))
    }

    /// Applies every layer to `embeddings`, and returns the last hidden states.
    pub fn build_encoder(
        &mut self,
        embeddings: &[Value],
        inputs: &Inputs,
        settings: &LayerSettings,
    ) -> Result<Value> {
        let EncoderConfig {
            prefix,
            naming,
            layer_count,
            ..
        } = self.config;
        let mut x = self.normalize_embeddings(embeddings, settings.epsilon)?;
        let attention_bias = self.build_attention_bias(inputs.attention_mask)?;
        for index in 0..*layer_count {
            let layer = format!("{prefix}{}.{index}", naming.layers);
            x = self.build_attention_block(&layer, x, attention_bias, settings)?;
            x = self.build_feed_forward_block(&layer, x, settings)?;
        }
        Ok(x)
    }

    /// Converts a mask into an additive bias with shape `[batch, 1, 1, length]`.
    fn build_attention_bias(&mut self, attention_mask: Value) -> Result<Value> {
        let b = &mut self.builder;
        let is_padding = b.equal(attention_mask, 0)?;
        let is_padding = b.cast(is_padding, DType::F32)?;
        let bias = b.multiply(is_padding, MASK_BIAS)?;
        b.unsqueeze(bias, &[1, 2])
    }

    /// Builds `layer_norm(x + dense(softmax(Q Kᵀ / sqrt(head_size) + bias) V))`.
    fn build_attention_block(
        &mut self,
        layer: &str,
        x: Value,
        attention_bias: Value,
        settings: &LayerSettings,
    ) -> Result<Value> {
        let EncoderConfig {
            hidden_size,
            attention_head_count,
            naming,
            ..
        } = *self.config;
        let head_size = hidden_size / attention_head_count;
        let mut project_to_heads = |module: &str| {
            let projected = self.build_dense(&format!("{layer}.{module}"), x, Some(hidden_size))?;
            let heads = self
                .builder
                .reshape(projected, [0, 0, attention_head_count, head_size])?;
            self.builder.transpose(heads, &[0, 2, 1, 3])
        };
        let query = project_to_heads(naming.query)?;
        let key = project_to_heads(naming.key)?;
        let value = project_to_heads(naming.value)?;

        let b = &mut self.builder;
        let scores = b.matmul(query, key, false, true)?;
        let scores = b.multiply(scores, (head_size as f64).sqrt().recip())?;
        let scores = b.add(scores, attention_bias)?;
        let probabilities = b.softmax(scores, -1)?;
        let context = b.matmul(probabilities, value, false, false)?;
        let context = b.transpose(context, &[0, 2, 1, 3])?;
        let context = b.reshape(context, [0, 0, hidden_size])?;

        let output_name = format!("{layer}.{}", naming.attention_output);
        let output = self.build_dense(&output_name, context, Some(hidden_size))?;
        let sum = self.builder.add(x, output)?;
        self.build_layer_norm(
            &format!("{layer}.{}", naming.attention_norm),
            sum,
            settings.epsilon,
        )
    }

    /// Builds `layer_norm(x + dense(activation(dense(x))))`.
    pub fn build_feed_forward_block(
        &mut self,
        layer: &str,
        x: Value,
        settings: &LayerSettings,
    ) -> Result<Value> {
        let EncoderConfig {
            hidden_size,
            naming,
            ..
        } = *self.config;
        let intermediate_size = settings.intermediate_size.unwrap_or(4 * hidden_size);
        let intermediate_name = format!("{layer}.{}", naming.intermediate);
        let intermediate = self.build_activated_dense(
            &intermediate_name,
            x,
            intermediate_size,
            settings.activation,
        )?;
        let output_name = format!("{layer}.{}", naming.feed_forward_output);
        let output = self.build_dense(&output_name, intermediate, Some(hidden_size))?;
        let sum = self.builder.add(x, output)?;
        self.build_layer_norm(
            &format!("{layer}.{}", naming.feed_forward_norm),
            sum,
            settings.epsilon,
        )
    }

    pub fn build_activated_dense(
        &mut self,
        name: &str,
        x: Value,
        output_size: i64,
        activation: Activation,
    ) -> Result<Value> {
        let output = self.build_dense(name, x, Some(output_size))?;
        activation.build(&mut self.builder, output)
    }

    /// Builds `x W + b`. If `output_size` is `None`, the stored weight determines it.
    pub fn build_dense(&mut self, name: &str, x: Value, output_size: Option<i64>) -> Result<Value> {
        let input_size = self.builder.ty(x).shape.last().and_then(Dim::as_static);
        let is_transposed = !self.config.is_paddle;
        let (shape, output_axis) = if is_transposed {
            ([output_size, input_size], 0)
        } else {
            ([input_size, output_size], 1)
        };
        let weight = self.load_parameter(&format!("{name}.weight"), &shape)?;
        let output_size = self.builder.ty(weight).shape[output_axis].as_static();
        let bias = self.load_parameter(&format!("{name}.bias"), &[output_size])?;
        let product = self.builder.matmul(x, weight, false, is_transposed)?;
        self.builder.add(product, bias)
    }

    /// Loads a layer of PyTorch, with the numbers of outputs and of inputs in `shape`.
    pub fn load_dense(&mut self, name: &str, shape: [i64; 2], has_bias: bool) -> Result<Dense> {
        require!(
            !self.config.is_paddle,
            "PaddleNLP's checkpoints of this architecture are not implemented"
        );
        Ok(Dense {
            weight: self.load_parameter(&format!("{name}.weight"), &shape.map(Some))?,
            bias: self.load_bias(&format!("{name}.bias"), shape[0], has_bias)?,
        })
    }

    fn load_bias(&mut self, name: &str, size: i64, is_expected: bool) -> Result<Option<Value>> {
        if is_expected {
            return self.load_parameter(name, &[Some(size)]).map(Some);
        }
        require!(
            !self.unused_tensors.contains_key(name),
            "tensor {name:?} is a bias that the configuration disables"
        );
        Ok(None)
    }

    pub fn load_norm(&mut self, name: &str, epsilon: f64, has_bias: bool) -> Result<Norm> {
        let is_embedding_norm = name.starts_with(&format!("{}embeddings.", self.config.prefix));
        let width = if is_embedding_norm {
            self.config.embedding_size
        } else {
            self.config.hidden_size
        };
        // The earliest BERT checkpoints keep TensorFlow's names.
        let has_tensorflow_names = self.unused_tensors.contains_key(&format!("{name}.gamma"));
        let (scale_name, bias_name) = if has_tensorflow_names {
            ("gamma", "beta")
        } else {
            ("weight", "bias")
        };
        Ok(Norm {
            scale: self.load_parameter(&format!("{name}.{scale_name}"), &[Some(width)])?,
            bias: self.load_bias(&format!("{name}.{bias_name}"), width, has_bias)?,
            epsilon,
        })
    }

    pub fn build_layer_norm(&mut self, name: &str, x: Value, epsilon: f64) -> Result<Value> {
        self.load_norm(name, epsilon, true)?
            .apply(&mut self.builder, x)
    }

    /// Returns whether the checkpoint has an unused layer called `name`.
    pub fn has_layer(&self, name: &str) -> bool {
        self.unused_tensors.contains_key(&format!("{name}.weight"))
    }

    /// Adds the tensor `name` as a parameter, converted to float32. `None` in `expected_shape`
    /// matches any positive size.
    pub fn load_parameter(&mut self, name: &str, expected_shape: &[Option<i64>]) -> Result<Value> {
        let Some(tensor) = self
            .unused_tensors
            .remove(name)
            .or_else(|| self.used_tensors.get(name).cloned())
        else {
            fail!("tensor {name:?} is missing")
        };
        let shape: Vec<i64> = tensor.shape().iter().map(|&size| size as i64).collect();
        require!(
            matches_shape(&shape, expected_shape),
            "tensor {name:?} has shape {shape:?}, but the configuration needs [{}]",
            format_shape(expected_shape)
        );
        require!(
            tensor.dtype().is_float(),
            "tensor {name:?} must have a float dtype, got {}",
            tensor.dtype()
        );
        let value = self.builder.parameter(name, tensor.dtype(), &shape)?;
        self.used_tensors.insert(name.to_owned(), tensor);
        self.builder.convert(value, DType::F32)
    }
}

fn matches_shape(actual: &[i64], expected: &[Option<i64>]) -> bool {
    actual.len() == expected.len()
        && actual
            .iter()
            .zip(expected)
            .all(|(&size, expected)| match *expected {
                Some(expected_size) => size == expected_size,
                None => size > 0,
            })
}

fn format_shape(shape: &[Option<i64>]) -> String {
    let sizes: Vec<String> = shape
        .iter()
        .map(|size| size.map_or("?".into(), |size| size.to_string()))
        .collect();
    sizes.join(", ")
}
