//! Classification of texts and of pairs of texts.

mod zero_shot;

use sampan::model_files::Config;
use sampan::{Error, Result, RunOptions};

use self::zero_shot::{Hypotheses, InferenceClasses, LABELS, TEMPLATE, build_pair_row};
use crate::answer::Answer;
use crate::encoder::{Encoder, EncoderBuilder};
use crate::input::TaskInput;
use crate::labels::read_labels;
use crate::logits::{ProblemType, SequenceLogits};
use crate::output_kind::OutputKind;
use crate::task::{LoadedTask, Parameter, ParameterKind, Processor, TextTask, validate_as};

const PROBLEM_TYPE: Parameter = Parameter {
    name: "problem_type",
    short_name: None,
    help: "single_label_classification, multi_label_classification or regression [default: from \
           config.json]",
    kind: ParameterKind::Value {
        value_name: "TYPE",
        validate: validate_as::<ProblemType>,
    },
    is_exclusive: true,
    is_per_call: false,
};

const PAIR: Parameter = Parameter::new(
    "pair",
    "A second text for each text, such as a hypothesis",
    ParameterKind::Pair,
);

pub struct ClassifyTask;

impl TextTask for ClassifyTask {
    fn get_name(&self) -> &'static str {
        "classify"
    }

    fn list_aliases(&self) -> &'static [&'static str] {
        &[
            "text-classification",
            "sentiment-analysis",
            "zero-shot-classification",
        ]
    }

    fn get_example(&self) -> &'static str {
        "cross-encoder/nli-deberta-v3-xsmall --labels travel,cooking \"We flew to Lisbon.\""
    }

    fn get_description(&self) -> &'static str {
        "Classify texts"
    }

    fn list_parameters(&self) -> &'static [Parameter] {
        &[LABELS, TEMPLATE, PAIR, PROBLEM_TYPE]
    }

    fn get_output_kind(&self) -> OutputKind {
        OutputKind::ClassScores
    }

    fn list_head_outputs(&self) -> &'static [&'static str] {
        &["logits"]
    }

    fn load(&self, builder: EncoderBuilder) -> Result<LoadedTask> {
        let logits = SequenceLogits::find(&builder)?;
        let labels = read_labels(&builder.config, logits.class_count, 0)?;
        let requested = builder.settings.parse_option(PROBLEM_TYPE.name)?;
        let problem_type = requested
            .or(logits.exported_problem_type)
            .or(read_problem_type(&builder.config)?)
            .unwrap_or(ProblemType::SingleLabel);
        let hypotheses = Hypotheses::default().with_options(&builder.settings.task_options)?;
        if !hypotheses.labels.is_empty() {
            InferenceClasses::find(&labels)?;
        }
        let encoder = builder.finish(&[logits.value], None)?;
        Ok(LoadedTask::new(
            encoder,
            Classifier {
                labels,
                problem_type,
                hypotheses,
            },
        ))
    }
}

fn read_problem_type(config: &Config) -> Result<Option<ProblemType>> {
    let Some(name) = config.get::<String>("problem_type")? else {
        return Ok(None);
    };
    match name.parse::<ProblemType>() {
        Ok(problem_type) => Ok(Some(problem_type)),
        Err(cause) => Err(config.make_error(cause)),
    }
}

struct Classifier {
    labels: Vec<String>,
    problem_type: ProblemType,
    /// The default for zero-shot classification, which has no labels unless that was requested.
    hypotheses: Hypotheses,
}

impl Classifier {
    fn get_hypotheses(&self, input: &TaskInput) -> Result<Hypotheses> {
        input.options.map_or_else(
            || Ok(self.hypotheses.clone()),
            |options| self.hypotheses.with_options(options),
        )
    }

    fn create_answer(&self, labels: &[String], logits: &[f32], truncated: bool) -> Answer {
        let scores = self.problem_type.compute_scores(logits);
        let mut order: Vec<usize> = (0..logits.len()).collect();
        order.sort_by(|&first, &second| logits[second].total_cmp(&logits[first]));
        let attach_labels = |values: &[f32]| {
            order
                .iter()
                .map(|&index| (labels[index].clone(), values[index]))
                .collect()
        };
        Answer::Class {
            label: labels[order[0]].clone(),
            score: scores[order[0]],
            scores: attach_labels(&scores),
            logits: attach_labels(logits),
            truncated,
        }
    }

    fn classify(
        &self,
        encoder: &Encoder,
        inputs: &[TaskInput],
        run_options: &RunOptions,
    ) -> Result<Vec<Answer>> {
        let Encoder {
            tokenizer,
            max_length,
            ..
        } = encoder;
        let outputs = encoder.run_texts(inputs, run_options, |input| {
            let Some(second) = input.pair else {
                return tokenizer.encode_truncated(input.text, *max_length, run_options);
            };
            let ids = tokenizer.encode_kept_side(input.text, *max_length, run_options)?;
            tokenizer.encode_pair_truncated(input.text, &ids, second, *max_length, run_options)
        })?;
        Ok(outputs
            .iter()
            .map(|output| self.create_answer(&self.labels, &output.values, output.is_truncated))
            .collect())
    }

    fn classify_zero_shot(
        &self,
        encoder: &Encoder,
        inputs: &[TaskInput],
        hypotheses: &Hypotheses,
        run_options: &RunOptions,
    ) -> Result<Vec<Answer>> {
        let classes = InferenceClasses::find(&self.labels)?;
        let hypothesis_ids = hypotheses.encode(encoder, run_options)?;
        let premises = encoder.parallel_map(inputs, run_options, |input| {
            encoder
                .tokenizer
                .encode_kept_side(input.text, encoder.max_length, run_options)
        })?;
        let rows = premises.iter().enumerate().flat_map(|(index, premise)| {
            hypothesis_ids.iter().map(move |hypothesis| {
                let (row, is_truncated) = build_pair_row(encoder, premise, hypothesis);
                ((index, is_truncated), row)
            })
        });
        let mut results = vec![(Vec::new(), false); inputs.len()];
        encoder.run_streamed(rows, run_options, |(index, is_truncated), _, outputs| {
            results[index].0.push(hypotheses.compute_logit(
                classes,
                self.problem_type,
                &outputs[0],
            ));
            results[index].1 |= is_truncated;
            Ok(())
        })?;
        Ok(results
            .iter()
            .map(|(logits, is_truncated)| {
                self.create_answer(&hypotheses.labels, logits, *is_truncated)
            })
            .collect())
    }
}

impl Processor for Classifier {
    fn list_labels(&self) -> &[String] {
        if self.hypotheses.labels.is_empty() {
            &self.labels
        } else {
            &self.hypotheses.labels
        }
    }

    fn validate_input(&self, input: &TaskInput) -> Result<()> {
        let hypotheses = self.get_hypotheses(input)?;
        match (hypotheses.labels.is_empty(), input.pair) {
            (true, _) if hypotheses.has_template() => {
                Err(Error::Input("hypothesis_template needs labels".into()))
            }
            (true, _) => Ok(()),
            (false, Some(_)) => Err(Error::Input(
                "labels cannot be combined with a pair of texts".into(),
            )),
            (false, None) => InferenceClasses::find(&self.labels).map(drop),
        }
    }

    fn run(
        &self,
        encoder: &Encoder,
        inputs: &[TaskInput],
        run_options: &RunOptions,
    ) -> Result<Vec<Answer>> {
        let mut answers = Vec::with_capacity(inputs.len());
        for inputs in inputs.chunk_by(|first, second| first.options == second.options) {
            let hypotheses = self.get_hypotheses(&inputs[0])?;
            answers.extend(if hypotheses.labels.is_empty() {
                self.classify(encoder, inputs, run_options)?
            } else {
                self.classify_zero_shot(encoder, inputs, &hypotheses, run_options)?
            });
        }
        Ok(answers)
    }
}
