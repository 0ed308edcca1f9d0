//! The weights of a model in training, and the step that updates them.

use std::collections::BTreeSet;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use sampan::ir::ops::Embedding;
use sampan::ir::{Builder, DType, Dim, Op, Program, Type, Value};
use sampan::{
    AdamW, Error, Model, Module, Options, Parameters, Result, RunOptions, Tensor, TensorView,
};

use super::TrainingSettings;
use super::examples::Example;
use super::network::{Head, HeadInputs, IGNORED_LABEL};
use crate::encoder::{InputRole, ModelAssets, Padding, build_inputs};
use crate::tokenizer::Row;

/// The head starts from random weights, so it learns faster than the encoder.
const HEAD_RATE_FACTOR: f64 = 20.0;
const WEIGHT_DECAY: f64 = 0.01;

struct Weight {
    name: String,
    shape: Vec<usize>,
    /// The values, and then AdamW's two moments.
    state: [Vec<f32>; 3],
    rate_factor: f64,
}

impl Weight {
    fn new(name: &str, shape: &[usize], values: Vec<f32>, rate_factor: f64) -> Self {
        let state = [
            values.clone(),
            vec![0.0; values.len()],
            vec![0.0; values.len()],
        ];
        Self {
            name: name.to_owned(),
            shape: shape.to_vec(),
            state,
            rate_factor,
        }
    }
}

pub struct Trainer<'a> {
    assets: &'a ModelAssets,
    head: Head,
    options: Options,
    /// The encoder, with only its hidden states as an output.
    encoder: Program,
    encoder_weights: Vec<Weight>,
    head_weights: Vec<Weight>,
    /// The sorted ids that occur in the data. The other rows of the word table get no gradient, so the
    /// table in training has only these.
    vocabulary: Vec<i64>,
    model: Option<Model>,
    step: u32,
}

fn is_word_table(name: &str) -> bool {
    name.ends_with("word_embeddings.weight") || name.ends_with("tok_embeddings.weight")
}

fn convert_to_floats(tensor: TensorView) -> Vec<f32> {
    tensor
        .scalars()
        .map(|number| number.to_float() as f32)
        .collect()
}

/// Returns the encoder without its pooler.
fn keep_hidden_states(program: &Program) -> Result<Program> {
    let mut b = Builder::new();
    let inputs = b.copy_inputs(program);
    let hidden_states = b.inline(program, &inputs)?[0];
    Ok(sampan::ir::remove_dead_code(
        &b.finish([("last_hidden_state", hidden_states)]),
    )?)
}

fn list_roles(program: &Program) -> impl Iterator<Item = InputRole> {
    program.inputs().iter().map(|input| {
        InputRole::infer(&input.name, program.ty(input.value).rank()).unwrap_or(InputRole::Ids)
    })
}

impl<'a> Trainer<'a> {
    pub fn new(
        assets: &'a ModelAssets,
        examples: &[Example],
        (head, label_count): (Head, usize),
        settings: &TrainingSettings,
    ) -> Result<Self> {
        let encoder = keep_hidden_states(&assets.module.program)?;
        let ids = examples
            .iter()
            .flat_map(|example| &example.row.ids)
            .chain([&assets.tokenizer.pad_id]);
        let vocabulary: Vec<i64> = ids
            .map(|&id| i64::from(id))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        let mut encoder_weights: Vec<Weight> = Vec::new();
        for node in encoder.nodes() {
            let Op::Parameter(parameter) = &node.op else {
                continue;
            };
            let name = &parameter.name;
            let tensor = assets.module.parameters[name].view();
            if !tensor.dtype().is_float()
                || encoder_weights.iter().any(|weight| weight.name == *name)
            {
                continue;
            }
            if !is_word_table(name) {
                encoder_weights.push(Weight::new(
                    name,
                    tensor.shape(),
                    convert_to_floats(tensor),
                    1.0,
                ));
                continue;
            }
            if let Some(id) = vocabulary
                .last()
                .filter(|&&id| id as usize >= tensor.shape()[0])
            {
                return Err(Error::Input(format!(
                    "the tokenizer gives the id {id}, which {name:?} has no row for"
                )));
            }
            let mut values = Vec::new();
            for &id in &vocabulary {
                values.extend(convert_to_floats(tensor.row(id as usize)?));
            }
            encoder_weights.push(Weight::new(
                name,
                &[vocabulary.len(), tensor.shape()[1]],
                values,
                1.0,
            ));
        }

        let mut trainer = Self {
            assets,
            head,
            options: settings.options,
            encoder,
            encoder_weights,
            head_weights: Vec::new(),
            vocabulary,
            model: None,
            step: 0,
        };
        let mut generator = Xoshiro256PlusPlus::seed_from_u64(settings.seed);
        for (index, (name, shape)) in head
            .list_parameters(trainer.get_hidden_size(), label_count)
            .into_iter()
            .enumerate()
        {
            // Only the dense layer's matrix is random, with a standard deviation of 0.02.
            let draw = |_| {
                if index == 0 {
                    generator.random_range(-0.035..0.035)
                } else {
                    0.0
                }
            };
            let values = (0..shape.iter().product()).map(draw).collect();
            trainer
                .head_weights
                .push(Weight::new(name, &shape, values, HEAD_RATE_FACTOR));
        }
        Ok(trainer)
    }

    pub fn get_hidden_size(&self) -> usize {
        let ty = self.encoder.ty(self.encoder.outputs()[0].value);
        ty.shape.last().and_then(Dim::as_static).unwrap_or(0) as usize
    }

    fn list_weights(&self) -> impl Iterator<Item = &Weight> {
        self.encoder_weights.iter().chain(&self.head_weights)
    }

    /// The inputs are the weights, those of `InputRole::ALL`, the ids in `vocabulary`, and the labels.
    fn build_loss_program(&self) -> Result<Program> {
        let mut b = Builder::new();
        let weights: Vec<Value> = self
            .list_weights()
            .map(|weight| b.input(&weight.name, Type::fixed(DType::F32, &weight.shape)))
            .collect();
        let mut add_input =
            |name: &str, rank: u32| b.input(name, Type::new(DType::I64, (0..rank).map(Dim::input)));
        let inputs = InputRole::ALL
            .map(|role| add_input(role.get_name(), 1 + u32::from(role != InputRole::Lengths)));
        let compact_ids = add_input("compact_ids", 2);
        let labels = add_input("labels", 1 + u32::from(self.head != Head::Classifier));

        let has_compact_table = self
            .encoder_weights
            .iter()
            .any(|weight| is_word_table(&weight.name));
        let arguments: Vec<Value> = list_roles(&self.encoder)
            .map(|role| inputs[role as usize])
            .collect();
        let outputs = b.inline_with(&self.encoder, &arguments, |b, op| match op {
            Op::Parameter(op) => {
                let index = self
                    .encoder_weights
                    .iter()
                    .position(|weight| weight.name == op.name);
                Ok(index.map(|index| [weights[index]][..].into()))
            }
            Op::Embedding(op) if has_compact_table && op.x == inputs[InputRole::Ids as usize] => {
                let padding_index = op
                    .padding_idx
                    .and_then(|id| self.vocabulary.binary_search(&id).ok());
                let padding_idx = padding_index.map(|index| index as i64);
                b.insert(Embedding {
                    x: compact_ids,
                    padding_idx,
                    ..op.clone()
                })
                .map(Some)
            }
            _ => Ok(None),
        })?;
        let head_inputs = HeadInputs {
            hidden_states: outputs[0],
            attention_mask: inputs[InputRole::Mask as usize],
            parameters: &weights[self.encoder_weights.len()..],
        };
        let loss = self.head.build_loss(&mut b, &head_inputs, labels)?;
        sampan::value_and_grad(
            &b.finish([("loss", loss)]),
            &Vec::from_iter(0..weights.len()),
        )
    }

    fn build_batch(&self, batch: &[&Example]) -> Result<Vec<Tensor>> {
        let rows: Vec<&Row> = batch.iter().map(|example| &example.row).collect();
        let length = rows.iter().map(|row| row.ids.len()).max().unwrap_or(0);
        let mut tensors = Vec::from(build_inputs(
            &self.assets.tokenizer,
            Padding::Longest,
            &rows,
            length,
        )?);
        let ids = tensors[InputRole::Ids as usize].to_vec::<i64>()?;
        let compact_ids = ids
            .iter()
            .map(|id| self.vocabulary.partition_point(|other| other < id) as i64);
        tensors.push(Tensor::new(&[rows.len(), length], compact_ids.collect())?);

        let shape = if self.head == Head::Classifier {
            &[rows.len()][..]
        } else {
            &[rows.len(), length]
        };
        let width = shape.get(1).copied().unwrap_or(1);
        let mut labels = vec![
            if self.head == Head::CrfTagger {
                0
            } else {
                IGNORED_LABEL
            };
            rows.len() * width
        ];
        for (row, example) in labels.chunks_exact_mut(width).zip(batch) {
            row[..example.labels.len()].copy_from_slice(&example.labels);
        }
        tensors.push(Tensor::new(shape, labels)?);
        Ok(tensors)
    }

    /// Updates the weights, and returns the loss that they had.
    pub fn run_step(
        &mut self,
        batch: &[&Example],
        learning_rate: f64,
        run_options: &RunOptions,
    ) -> Result<f32> {
        if self.model.is_none() {
            self.model = Some(Model::from_program(
                self.build_loss_program()?,
                &self.options,
            )?);
        }
        let tensors = self.build_batch(batch)?;
        let mut inputs = Vec::new();
        for weight in self.list_weights() {
            inputs.push(TensorView::new(&weight.shape, &weight.state[0])?);
        }
        inputs.extend(tensors.iter().map(Tensor::view));
        let outputs = self
            .model
            .as_ref()
            .expect("it was compiled above")
            .run_in_order_with(&inputs, run_options)?;
        let loss = outputs[0].view().get(0).to_float() as f32;
        self.step += 1;
        if !loss.is_finite() {
            return Err(Error::Input(format!(
                "the loss is {loss} at step {}; lower the learning rate",
                self.step
            )));
        }
        let weights = self
            .encoder_weights
            .iter_mut()
            .chain(&mut self.head_weights);
        for (weight, gradient) in weights.zip(&outputs[1..]) {
            let settings = AdamW {
                learning_rate: learning_rate * weight.rate_factor,
                beta1: 0.9,
                beta2: 0.999,
                epsilon: 1e-8,
                weight_decay: if weight.shape.len() > 1 {
                    WEIGHT_DECAY
                } else {
                    0.0
                },
                step: self.step,
            };
            let state = weight
                .state
                .each_mut()
                .map(|values| bytemuck::cast_slice_mut(values));
            sampan::adamw(&settings, gradient.view(), state, &self.options)?;
        }
        Ok(loss)
    }

    /// Returns the encoder with its head, and with the whole word table.
    pub fn into_module(self) -> Result<Module> {
        drop(self.model);
        let base_parameters = &self.assets.module.parameters;
        let mut trained = Parameters::new();
        for Weight {
            name,
            mut shape,
            state: [mut values, ..],
            ..
        } in self.encoder_weights
        {
            if is_word_table(&name) {
                let mut table = convert_to_floats(base_parameters[&name].view());
                for (&id, row) in self.vocabulary.iter().zip(values.chunks_exact(shape[1])) {
                    table[id as usize * row.len()..][..row.len()].copy_from_slice(row);
                }
                (values, shape) = (table, base_parameters[&name].shape().to_vec());
            }
            trained.insert(name, Tensor::new(&shape, values)?);
        }
        let encoder = Module {
            program: self.encoder,
            ..self.assets.module.clone()
        };
        let mut module = encoder.with_parameters(trained)?;

        let mut b = Builder::new();
        let inputs = b.copy_inputs(&module.program);
        let hidden_states = b.inline(&module.program, &inputs)?[0];
        let mask = list_roles(&module.program)
            .zip(inputs)
            .find(|(role, _)| *role == InputRole::Mask);
        let (_, attention_mask) =
            mask.ok_or_else(|| Error::Input("the encoder has no attention mask".into()))?;
        let mut parameters = Vec::new();
        for Weight {
            name,
            shape,
            state: [values, ..],
            ..
        } in self.head_weights
        {
            let sizes: Vec<i64> = shape.iter().map(|&size| size as i64).collect();
            parameters.push(b.parameter(&name, DType::F32, &sizes)?);
            module.parameters.insert(name, Tensor::new(&shape, values)?);
        }
        let outputs = self.head.build_outputs(
            &mut b,
            &HeadInputs {
                hidden_states,
                attention_mask,
                parameters: &parameters,
            },
        )?;
        module.program = b.finish(outputs);
        Ok(module)
    }
}
