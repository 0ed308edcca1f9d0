//! The command of each text task, generated from its definition.

use std::fs;
use std::io::Write;
use std::num::NonZeroUsize;

use anyhow::{Result, anyhow, bail};
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, Subcommand};
use sampan_text::{
    Parameter, ParameterKind, Pipeline, Schema, Settings, Task, TaskInput, TaskOptions,
    convert_to_text,
};

use super::input::{InputArgs, TextStream};
use super::output::Output;
use crate::arguments::ModelArgs;
use crate::format_example;

#[derive(Args)]
struct CommonArgs {
    #[command(flatten)]
    model_args: ModelArgs,
    #[command(flatten)]
    input: InputArgs,
    /// The maximum sequence length [default: from the model's files]
    #[arg(long, value_name = "TOKENS")]
    max_length: Option<NonZeroUsize>,
}

pub struct TaskCommand {
    task: Task,
    args: CommonArgs,
    task_options: TaskOptions,
    /// The query or the second text of a pair, for all texts.
    companion: Option<String>,
    /// The column that holds one for each text.
    companion_column: Option<String>,
    schema: Option<Schema>,
}

fn parse_schema(argument: &str) -> Result<Schema> {
    if argument.ends_with(".json") {
        return Ok(fs::read_to_string(argument)?.parse()?);
    }
    Ok(argument.parse()?)
}

fn create_arguments(parameter: &Parameter) -> Vec<Arg> {
    let name = parameter.name;
    let create = |id: &str| Arg::new(id.to_owned()).long(id.replace('_', "-"));
    let argument = create(name)
        .short(parameter.short_name)
        .help(parameter.help);
    match parameter.kind {
        ParameterKind::Flag => vec![argument.action(ArgAction::SetTrue)],
        ParameterKind::Switch => {
            let negation = create(&format!("no_{name}"))
                .help(format!("The opposite of --{name}"))
                .conflicts_with(name);
            [argument, negation]
                .map(|argument| argument.action(ArgAction::SetTrue))
                .into()
        }
        ParameterKind::Value {
            value_name,
            validate,
        } => {
            let parse = move |value: &str| validate(value).map(|()| value.to_owned());
            vec![argument.value_name(value_name).value_parser(parse)]
        }
        ParameterKind::Query | ParameterKind::Pair => {
            let column = create(&format!("{name}_column"))
                .value_name("COLUMN")
                .conflicts_with(name);
            let mut argument = argument.value_name("TEXT");
            if let ParameterKind::Query = parameter.kind {
                argument = argument.required_unless_present(column.get_id());
            }
            vec![
                argument,
                column.help(format!(
                    "The column or key that holds each record's own --{name}"
                )),
            ]
        }
        ParameterKind::Schema => vec![
            argument
                .value_name("SCHEMA")
                .required(true)
                .value_parser(parse_schema),
        ],
    }
}

impl Subcommand for TaskCommand {
    fn augment_subcommands(mut parent: Command) -> Command {
        for task in Task::ALL {
            let command = CommonArgs::augment_args(Command::new(task.get_name()))
                .about(task.get_description())
                .aliases(task.list_aliases())
                .after_help(format_example(&format!("{task} {}", task.get_example())))
                .args(task.list_parameters().iter().flat_map(create_arguments));
            parent = parent.subcommand(command);
        }
        parent
    }

    fn augment_subcommands_for_update(parent: Command) -> Command {
        Self::augment_subcommands(parent)
    }

    fn has_subcommand(name: &str) -> bool {
        name.parse::<Task>().is_ok()
    }
}

impl FromArgMatches for TaskCommand {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let Some((name, matches)) = matches.subcommand() else {
            return Err(clap::Error::new(ErrorKind::MissingSubcommand));
        };
        let task: Task = name
            .parse()
            .map_err(|cause| clap::Error::raw(ErrorKind::InvalidSubcommand, cause))?;
        let mut command = Self {
            task,
            args: CommonArgs::from_arg_matches(matches)?,
            task_options: TaskOptions::new(),
            companion: None,
            companion_column: None,
            schema: None,
        };
        for &Parameter { name, kind, .. } in task.list_parameters() {
            match kind {
                ParameterKind::Flag => {
                    let value = matches.get_flag(name).to_string();
                    command.task_options.insert(name.to_owned(), value);
                }
                ParameterKind::Value { .. } => {
                    if let Some(value) = matches.get_one::<String>(name) {
                        command.task_options.insert(name.to_owned(), value.clone());
                    }
                }
                ParameterKind::Switch => {
                    if matches.get_flag(name) || matches.get_flag(&format!("no_{name}")) {
                        command
                            .task_options
                            .insert(name.to_owned(), matches.get_flag(name).to_string());
                    }
                }
                ParameterKind::Query | ParameterKind::Pair => {
                    command.companion = matches.get_one(name).cloned();
                    command.companion_column = matches.get_one(&format!("{name}_column")).cloned();
                }
                ParameterKind::Schema => command.schema = matches.get_one(name).cloned(),
            }
        }
        Ok(command)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl TaskCommand {
    pub fn execute(self, writer: &mut impl Write) -> Result<()> {
        let CommonArgs {
            model_args,
            input,
            max_length,
        } = &self.args;
        let settings = Settings {
            options: model_args.runtime_args.to_options(),
            max_length: *max_length,
            task_options: self.task_options.clone(),
        };
        let mut output = Output::create(input)?;
        if output.is_matrix()
            && (self.task != Task::Embed || self.task_options.contains_key("chunk_size"))
        {
            bail!("a .npy file holds only one embedding for each record; use .jsonl or .csv");
        }
        let stream = input.open(settings.options.device, self.companion_column.as_ref())?;
        let pipeline = Pipeline::load(self.task, &model_args.model, &settings)?;
        if input.is_interactive() {
            eprintln!("Type a text on each line, and Ctrl-D to end.");
        }
        self.process_stream(&pipeline, &stream, &mut output, writer)?;
        output.commit()
    }

    fn create_input<'a>(&'a self, text: &'a str, companion: Option<&'a str>) -> TaskInput<'a> {
        let input = TaskInput {
            text,
            schema: self.schema.as_ref(),
            ..TaskInput::default()
        };
        let companion = companion.or(self.companion.as_deref());
        if self.task.takes(ParameterKind::Query) {
            TaskInput {
                query: companion,
                ..input
            }
        } else {
            TaskInput {
                pair: companion,
                ..input
            }
        }
    }

    fn process_stream(
        &self,
        pipeline: &Pipeline,
        stream: &TextStream,
        output: &mut Output,
        writer: &mut impl Write,
    ) -> Result<()> {
        let progress_bar = self.args.input.create_progress_bar(stream.file_size);
        let mut text_count = 0;
        let mut truncated_count = 0;
        while let Some(chunk) = stream.queue.take_chunk()? {
            let mut companions = Vec::with_capacity(chunk.records.len());
            for (index, record) in chunk.records.iter().enumerate() {
                let cell = record
                    .cells
                    .last()
                    .filter(|_| self.companion_column.is_some());
                let companion = cell.map(|cell| convert_to_text(cell)).transpose();
                companions.push(
                    companion
                        .map_err(|cause| anyhow!("record {}: {cause}", text_count + index + 1))?,
                );
            }
            let records = chunk.records.iter().zip(&companions);
            let inputs: Vec<_> = records
                .map(|(record, companion)| self.create_input(&record.text, companion.as_deref()))
                .collect();
            for (record, answer) in chunk.records.iter().zip(pipeline.run(&inputs)?) {
                truncated_count += usize::from(answer.is_truncated());
                output.write_answer(record, text_count, &answer)?;
                text_count += 1;
            }
            progress_bar.suspend(|| output.flush(writer))?;
            progress_bar.set_message(format!("{text_count} texts"));
            progress_bar.set_position(chunk.file_offset);
        }
        progress_bar.finish_and_clear();
        if truncated_count > 0 {
            eprintln!(
                "note: {truncated_count} of {text_count} texts were truncated to {} tokens",
                pipeline.max_length()
            );
        }
        Ok(())
    }
}
