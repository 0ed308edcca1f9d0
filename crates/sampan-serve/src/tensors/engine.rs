//! Runs several tensor requests as one batch, by concatenating them along the first axis.

use sampan::ir::limits::check_available_memory;
use sampan::{Model, Result, RunOptions, Signature, Tensor, TensorView};

use super::protocol::takes_ids;
use crate::batcher::{Engine, Usage};

/// The approximate number of float inputs that cost as much as one token.
const FLOATS_PER_TOKEN: usize = 256;

pub struct TensorEngine {
    model: Model,
    inputs: Vec<Signature>,
    rows_are_independent: bool,
}

/// A request's inputs, sorted by name.
type Inputs = Vec<(String, Tensor)>;

impl TensorEngine {
    pub fn new(model: Model) -> Self {
        Self {
            rows_are_independent: model.module().rows_are_independent(),
            inputs: model.inputs(),
            model,
        }
    }
}

fn borrow_inputs(inputs: &Inputs) -> impl Iterator<Item = (&String, &Tensor)> {
    inputs.iter().map(|(name, tensor)| (name, tensor))
}

/// Returns the size of the first axis, if it is positive and equal for all inputs.
fn count_rows(inputs: &Inputs) -> Option<usize> {
    let (_, first) = inputs.first()?;
    let row_count = *first.shape().first()?;
    let is_uniform = inputs
        .iter()
        .all(|(_, tensor)| tensor.shape().first() == Some(&row_count));
    (row_count > 0 && is_uniform).then_some(row_count)
}

/// Creates a tensor with the dtype and the row shape of `template`.
fn create_tensor_like(template: &Tensor, row_count: usize, bytes: &[u8]) -> Result<Tensor> {
    let mut shape = template.shape().to_vec();
    shape[0] = row_count;
    Ok(TensorView::from_bytes(template.dtype(), &shape, bytes)?.to_tensor()?)
}

fn concatenate_requests(requests: &[&Inputs], total_rows: usize) -> Result<Inputs> {
    let mut batch = Vec::new();
    for (index, (name, template)) in requests[0].iter().enumerate() {
        let parts: Vec<&[u8]> = requests
            .iter()
            .map(|inputs| inputs[index].1.view().bytes())
            .collect();
        check_available_memory(parts.iter().map(|part| part.len()).sum())?;
        batch.push((
            name.clone(),
            create_tensor_like(template, total_rows, &parts.concat())?,
        ));
    }
    Ok(batch)
}

fn split_outputs(outputs: &[Tensor], row_counts: &[usize]) -> Result<Vec<Vec<Tensor>>> {
    let total_rows: usize = row_counts.iter().sum();
    let mut responses = Vec::new();
    let mut first_row = 0;
    for &row_count in row_counts {
        let mut response = Vec::new();
        for output in outputs {
            let bytes = output.view().bytes();
            let row_bytes = bytes.len() / total_rows;
            let rows = &bytes[first_row * row_bytes..][..row_count * row_bytes];
            response.push(create_tensor_like(output, row_count, rows)?);
        }
        responses.push(response);
        first_row += row_count;
    }
    Ok(responses)
}

impl Engine for TensorEngine {
    type Request = Inputs;
    type Response = Vec<Tensor>;

    fn get_model(&self) -> &Model {
        &self.model
    }

    fn estimate_cost(&self, inputs: &Inputs) -> usize {
        let mut cost = 1;
        for (name, tensor) in inputs {
            let elements_per_token = if takes_ids(&self.inputs, name) {
                1
            } else {
                FLOATS_PER_TOKEN
            };
            cost = cost.max(tensor.view().count() / elements_per_token);
        }
        cost
    }

    fn measure_usage(&self, requests: &[&Inputs], _: &[Vec<Tensor>]) -> Usage {
        let count_ids = |inputs: &&Inputs| {
            let ids = inputs
                .iter()
                .filter(|(name, _)| takes_ids(&self.inputs, name));
            ids.map(|(_, tensor)| tensor.view().count()).max()
        };
        Usage {
            token_count: requests.iter().filter_map(count_ids).sum(),
            ..Usage::default()
        }
    }

    /// The rows must have equal shapes, since only the client knows how to pad them.
    fn can_merge(&self, first: &Inputs, other: &Inputs) -> bool {
        self.rows_are_independent
            && count_rows(first).is_some()
            && count_rows(other).is_some()
            && first.len() == other.len()
            && first.iter().zip(other).all(|((x_name, x), (y_name, y))| {
                x_name == y_name && x.dtype() == y.dtype() && x.shape()[1..] == y.shape()[1..]
            })
    }

    fn run_batch(
        &self,
        requests: &[&Inputs],
        run_options: &RunOptions,
    ) -> Result<Vec<Vec<Tensor>>> {
        if let [inputs] = requests {
            return Ok(vec![
                self.model.run_with(borrow_inputs(inputs), run_options)?,
            ]);
        }
        // The concatenation could be valid even if one request is not.
        for inputs in requests {
            self.model.validate_inputs(borrow_inputs(inputs))?;
        }
        let row_counts: Vec<usize> = requests
            .iter()
            .filter_map(|inputs| count_rows(inputs))
            .collect();
        let batch = concatenate_requests(requests, row_counts.iter().sum())?;
        let outputs = self.model.run_with(borrow_inputs(&batch), run_options)?;
        split_outputs(&outputs, &row_counts)
    }
}
