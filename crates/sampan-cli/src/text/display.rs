//! Formats answers for a terminal.

use std::io::{Result, Write};

use console::{Color, Style, style};
use sampan_text::{Answer, Entity, Fields};

use crate::terminal::replace_control_characters;

const COLORS: [Color; 6] = [
    Color::Cyan,
    Color::Green,
    Color::Yellow,
    Color::Magenta,
    Color::Blue,
    Color::Red,
];
const MAX_PREVIEW_ELEMENTS: usize = 4;
const MAX_PREVIEW_CHARACTERS: usize = 100;

fn get_label_style(label: &str) -> Style {
    let checksum: usize = label.bytes().map(usize::from).sum();
    Style::new().fg(COLORS[checksum % COLORS.len()])
}

fn format_preview(text: &str) -> String {
    let mut characters = text.chars();
    let mut preview = replace_control_characters(characters.by_ref().take(MAX_PREVIEW_CHARACTERS));
    if characters.next().is_some() {
        preview.push('…');
    }
    preview
}

pub fn write_answer(writer: &mut impl Write, text: &str, answer: &Answer) -> Result<()> {
    let preview = format_preview(text);
    match answer {
        Answer::Entities { entities } => write_entities(writer, text, entities)?,
        Answer::Redacted { redacted, .. } => {
            write!(writer, "{}", replace_control_characters(redacted.chars()))?
        }
        Answer::Excerpt { answer, score, .. } => {
            write!(
                writer,
                "{} {score:.3}  {preview}",
                style(format_preview(answer)).bold()
            )?;
        }
        Answer::Chunks { chunks } => write!(writer, "{} chunks  {preview}", chunks.len())?,
        Answer::Class { label, score, .. } => {
            let label_style = get_label_style(label).bold();
            let label = label_style.apply_to(replace_control_characters(label.chars()));
            write!(writer, "{label} {score:.3}  {preview}")?;
        }
        Answer::Relevance { score, .. } => {
            write!(writer, "{:8.3}  {preview}", style(score).bold())?
        }
        Answer::Embedding { embedding, .. } => {
            write!(writer, "[")?;
            for element in embedding.iter().take(MAX_PREVIEW_ELEMENTS) {
                write!(writer, "{element:7.4}, ")?;
            }
            write!(writer, "… {} in all]  {preview}", embedding.len())?;
        }
        Answer::Fields(fields) => {
            write!(writer, "{preview}")?;
            write_fields(writer, fields, 1)?;
        }
        Answer::Json(answer) => {
            let json = replace_control_characters(answer.json.get().chars());
            write!(writer, "{json}  {preview}")?;
        }
    }
    if answer.is_truncated() {
        write!(writer, " {}", style("(truncated)").dim())?;
    }
    Ok(())
}

fn write_entities(writer: &mut impl Write, text: &str, entities: &[Entity]) -> Result<()> {
    let mut characters = text.chars();
    let mut offset = 0;
    for entity in entities {
        let prefix = replace_control_characters(characters.by_ref().take(entity.start - offset));
        let span = replace_control_characters(characters.by_ref().take(entity.end - entity.start));
        let label_style = get_label_style(&entity.label);
        let label = label_style.apply_to(replace_control_characters(entity.label.chars()));
        write!(
            writer,
            "{prefix}[{} {label}]",
            label_style.bold().apply_to(span)
        )?;
        offset = entity.end;
    }
    write!(writer, "{}", replace_control_characters(characters))
}

fn write_fields(writer: &mut impl Write, fields: &Fields, depth: usize) -> Result<()> {
    let indent = "  ".repeat(depth);
    for (name, spans) in &fields.0 {
        let name = get_label_style(name).apply_to(replace_control_characters(name.chars()));
        for span in spans {
            let text = style(replace_control_characters(span.text.chars())).bold();
            let probability = style(span.probability).dim();
            write!(writer, "\n{indent}{name}: {text} {probability:.3}")?;
            write_fields(writer, &span.relations, depth + 1)?;
        }
    }
    Ok(())
}
