//! Relevance scores of texts for a query, from a cross-encoder.

use std::collections::HashMap;

use sampan::model_files::Config;
use sampan::{Error, Result, RunOptions};

use crate::answer::Answer;
use crate::encoder::{Encoder, EncoderBuilder};
use crate::input::TaskInput;
use crate::logits::{ProblemType, SequenceLogits};
use crate::options::TaskOptions;
use crate::output_kind::OutputKind;
use crate::sentence_transformers::{ModelKind, SavedModel, prepend_prompt};
use crate::task::{LoadedTask, Parameter, ParameterKind, Processor, TextTask};

const QUERY: Parameter = Parameter {
    name: "query",
    short_name: Some('q'),
    help: "The query that each text is scored against",
    kind: ParameterKind::Query,
    is_exclusive: true,
    is_per_call: false,
};

const ACTIVATION: Parameter = Parameter::value(
    "activation",
    "NAME",
    "sigmoid for scores from 0 to 1, or identity for logits [default: the model's, or sigmoid]",
    validate_activation,
)
.per_call();

fn validate_activation(name: &str) -> Result<()> {
    match name {
        "sigmoid" | "identity" => Ok(()),
        _ => Err(Error::Option(format!(
            "activation must be sigmoid or identity, got {name:?}"
        ))),
    }
}

/// A softmax over two classes is the sigmoid of their difference.
fn read_activation(options: Option<&TaskOptions>) -> Option<ProblemType> {
    let name = options?.get(ACTIVATION.name)?;
    Some(if name == "sigmoid" {
        ProblemType::SingleLabel
    } else {
        ProblemType::Regression
    })
}

pub struct RerankTask;

impl TextTask for RerankTask {
    fn get_name(&self) -> &'static str {
        "rerank"
    }

    fn list_aliases(&self) -> &'static [&'static str] {
        &["text-ranking"]
    }

    fn get_example(&self) -> &'static str {
        "cross-encoder/ms-marco-MiniLM-L6-v2 --query \"Who flew?\" \"Maria flew.\" \"It rained.\""
    }

    fn get_description(&self) -> &'static str {
        "Score texts against a query"
    }

    fn list_parameters(&self) -> &'static [Parameter] {
        &[QUERY, ACTIVATION]
    }

    fn get_output_kind(&self) -> OutputKind {
        OutputKind::SingleScore
    }

    fn list_head_outputs(&self) -> &'static [&'static str] {
        &["logits"]
    }

    fn load(&self, builder: EncoderBuilder) -> Result<LoadedTask> {
        let logits = SequenceLogits::find(&builder)?;
        let saved = SavedModel::read(builder.files.get_directory(), ModelKind::CrossEncoder)?;
        if let Some(module) = saved.modules.first() {
            return Err(saved.make_unsupported_module_error(module));
        }
        let activation_path = read_activation_path(&saved, &builder.config)?;
        let activation = activation_path
            .as_deref()
            .and_then(|path| path.rsplit('.').next());
        let problem_type = match (logits.class_count, activation) {
            (1, None | Some("Sigmoid")) => ProblemType::MultiLabel,
            (1, Some("Identity")) => ProblemType::Regression,
            (1, Some(other)) => {
                let message = format!("\"activation_fn\" is {other:?}, which is not implemented");
                return Err(builder.config.make_error(message));
            }
            // The second of two classes is "relevant", as in RocketQA.
            (2, _) => ProblemType::SingleLabel,
            _ => return Err(builder.make_output_mismatch_error("one score for a query and a text")),
        };
        let reranker = Reranker {
            problem_type: read_activation(Some(&builder.settings.task_options))
                .or(logits.exported_problem_type)
                .unwrap_or(problem_type),
            query_prompt: saved.prompts.default,
        };
        let encoder = builder.finish(&[logits.value], saved.max_length)?;
        Ok(LoadedTask::new(encoder, reranker))
    }
}

/// Reads the activation's class path from the keys that successive versions of
/// sentence-transformers have used, newest first.
fn read_activation_path(saved: &SavedModel, config: &Config) -> Result<Option<String>> {
    let section = config.get::<serde_json::Value>("sentence_transformers")?;
    let current = saved.config.get::<String>("activation_fn")?;
    let nested =
        section.and_then(|section| Some(section.get("activation_fn")?.as_str()?.to_owned()));
    let legacy = config.get("sbert_ce_default_activation_function")?;
    Ok(current.or(nested).or(legacy))
}

struct Reranker {
    problem_type: ProblemType,
    query_prompt: String,
}

/// Inputs share a query by reference, and its address is faster to hash than its contents.
fn get_query_key(query: &str) -> (usize, usize) {
    (query.as_ptr().addr(), query.len())
}

impl Processor for Reranker {
    fn run(
        &self,
        encoder: &Encoder,
        inputs: &[TaskInput],
        run_options: &RunOptions,
    ) -> Result<Vec<Answer>> {
        let tokenizer = &encoder.tokenizer;
        let max_length = encoder.max_length;
        let mut queries: Vec<&str> = inputs.iter().filter_map(|input| input.query).collect();
        queries.dedup_by_key(|query| get_query_key(query));
        let encoded_queries = encoder.parallel_map(&queries, run_options, |query| {
            let prompted = prepend_prompt(&self.query_prompt, query);
            let ids = tokenizer.encode_kept_side(&prompted, max_length, run_options)?;
            Ok((get_query_key(query), (prompted, ids)))
        })?;
        let encoded_queries: HashMap<_, _> = encoded_queries.into_iter().collect();

        let outputs = encoder.run_texts(inputs, run_options, |input| {
            let query = input.query.expect("validation requires a query");
            let (prompted, ids) = &encoded_queries[&get_query_key(query)];
            tokenizer.encode_pair_truncated(prompted, ids, input.text, max_length, run_options)
        })?;
        let mut answers = Vec::with_capacity(outputs.len());
        for (input, output) in inputs.iter().zip(outputs) {
            let scores = read_activation(input.options)
                .unwrap_or(self.problem_type)
                .compute_scores(&output.values);
            answers.push(Answer::Relevance {
                score: scores[scores.len() - 1],
                truncated: output.is_truncated,
            });
        }
        Ok(answers)
    }
}
