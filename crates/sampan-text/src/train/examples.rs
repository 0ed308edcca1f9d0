//! Tokenizes labelled texts as the pipelines will, and aligns their labels with the tokens.

use std::collections::HashMap;

use sampan::{Error, Result, RunOptions};

use super::dataset::{Dataset, Examples, TaggedText};
use super::network::{Head, IGNORED_LABEL};
use crate::tasks::tag::group_words;
use crate::tokenizer::{Row, Tokenizer, Tokens};
use crate::windows::cover_tokens;

/// The index of `O`.
const OUTSIDE: i64 = 0;

pub struct Example {
    pub row: Row,
    /// One for the sequence, or one for each token.
    pub labels: Vec<i64>,
}

/// A tagger reads each word's first token. A CRF needs a tag for the others too, so they continue the entity.
fn align_tags(
    tagged: &TaggedText,
    tokens: &Tokens,
    label_ids: &HashMap<&str, i64>,
    head: Head,
) -> Vec<i64> {
    let mut tags = vec![
        if head == Head::CrfTagger {
            OUTSIDE
        } else {
            IGNORED_LABEL
        };
        tokens.ids.len()
    ];
    let mut entities = tagged.entities.iter().peekable();
    let mut previous_entity = None;
    let words = group_words(&tagged.text, &tokens.bytes);
    for (index, word) in words.iter().enumerate() {
        while entities
            .next_if(|(range, _)| tagged.words[range.end - 1].end <= word.bytes.start)
            .is_some()
        {}
        let entity = entities
            .peek()
            .filter(|(range, _)| tagged.words[range.start].start < word.bytes.end);
        tags[word.token] = OUTSIDE;
        if let Some((range, entity_type)) = entity {
            let begin = label_ids[&*format!("B-{entity_type}")];
            if head == Head::CrfTagger {
                let end = words
                    .get(index + 1)
                    .map_or(tokens.ids.len(), |next| next.token);
                tags[word.token..end].fill(begin + 1);
            }
            tags[word.token] = begin + i64::from(previous_entity.replace(range) == Some(range));
        }
    }
    tags
}

pub fn encode_examples(
    dataset: &Dataset,
    labels: &[String],
    head: Head,
    (tokenizer, max_length): (&Tokenizer, usize),
    run_options: &RunOptions,
) -> Result<Vec<Example>> {
    let label_ids: HashMap<&str, i64> = labels.iter().map(String::as_str).zip(0..).collect();
    let mut examples = Vec::new();
    match &dataset.0 {
        Examples::Classified(pairs) => {
            for (text, label) in pairs {
                let (row, _) = tokenizer.encode_truncated(text, max_length, run_options)?;
                examples.push(Example {
                    row,
                    labels: vec![label_ids[label.as_str()]],
                });
            }
        }
        Examples::Tagged(texts) => {
            for tagged in texts {
                let tokens = tokenizer.encode(&tagged.text, run_options)?;
                let tags = align_tags(tagged, &tokens, &label_ids, head);
                for window in
                    cover_tokens(tags.len(), max_length - tokenizer.count_special_tokens(1))
                {
                    let row = tokenizer.build_row(&[&tokens.ids[window.tokens.clone()]]);
                    let mut labels = vec![
                        if head == Head::CrfTagger {
                            OUTSIDE
                        } else {
                            IGNORED_LABEL
                        };
                        row.ids.len()
                    ];
                    labels[row.text_starts[0]..][..window.tokens.len()]
                        .copy_from_slice(&tags[window.tokens]);
                    examples.push(Example { row, labels });
                }
            }
            examples.retain(|example| example.labels.iter().any(|&label| label != IGNORED_LABEL));
        }
    }
    if examples.is_empty() {
        return Err(Error::Input(
            "no text of the training data has a token".into(),
        ));
    }
    Ok(examples)
}
