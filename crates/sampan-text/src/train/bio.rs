//! Reads files with a word and its tag on each line, as CoNLL's.

use std::path::Path;
use std::sync::LazyLock;

use indexmap::IndexSet;
use regex::Regex;
use sampan::{Error, Result};

use super::dataset::TaggedText;
use crate::records::{Encoding, Lines, open_records_file};
use crate::tasks::tag::Scheme;

static TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("^(O|[BIESMLU]([-_].+)?|.+[-_][BIESMLU])$").expect("the pattern is valid")
});

/// Matches a word in a script that is written without spaces.
static UNSPACED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
        .expect("the pattern is valid")
});

/// Each word with the index of its tag.
type Sentence = Vec<(String, usize)>;

fn join_words(sentence: &Sentence, scheme: &Scheme) -> TaggedText {
    let is_unspaced = |word: &str| UNSPACED.is_match(word);
    // Such data has one line for each character, also in its numbers and Latin words.
    let is_by_character = sentence.iter().all(|(word, _)| word.chars().count() == 1)
        && sentence.iter().any(|(word, _)| is_unspaced(word));
    let mut tagged = TaggedText {
        text: String::new(),
        words: Vec::new(),
        entities: Vec::new(),
    };
    let mut previous: Option<&(String, usize)> = None;
    for (index, current @ (word, tag)) in sentence.iter().enumerate() {
        if previous.is_some_and(|(previous, _)| {
            !(is_by_character || is_unspaced(previous) || is_unspaced(word))
        }) {
            tagged.text.push(' ');
        }
        tagged
            .words
            .push(tagged.text.len()..tagged.text.len() + word.len());
        tagged.text.push_str(word);
        let continues = scheme.continues_entity(previous.map(|(_, tag)| *tag), Some(*tag));
        match (tagged.entities.last_mut(), scheme.get_entity_type(*tag)) {
            (Some((words, _)), Some(_)) if continues => words.end = index + 1,
            (_, Some(entity_type)) => tagged
                .entities
                .push((index..index + 1, entity_type.to_owned())),
            (_, None) => {}
        }
        previous = Some(current);
    }
    tagged
}

/// The word is a line's first field, and the tag its last.
pub fn read_bio(path: &Path, encoding: Encoding) -> Result<Vec<TaggedText>> {
    let mut lines = Lines::new(encoding.decode(open_records_file(path)?));
    lines.encoding = encoding;
    let mut tags = IndexSet::new();
    let mut sentences = vec![Sentence::new()];
    while let Some(line) = lines
        .read_line()
        .map_err(|cause| Error::file(path, cause))?
    {
        let sentence = sentences.last_mut().expect("there is one");
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [] => sentences.push(Sentence::new()),
            ["-DOCSTART-", ..] => {}
            _ if line.starts_with("# ") && line.contains(" = ") => {}
            [word, .., tag] if TAG.is_match(tag) => {
                sentence.push((word.to_owned(), tags.insert_full(tag.to_owned()).0))
            }
            // The word is a space.
            [tag] if line.starts_with(char::is_whitespace) && TAG.is_match(tag) => {
                sentence.push((" ".to_owned(), tags.insert_full(tag.to_owned()).0));
            }
            _ if line.starts_with('#') && sentence.is_empty() => {}
            _ => {
                let cause = format!(
                    "line {} is not a word and then a tag such as O or B-PER",
                    lines.number
                );
                return Err(Error::file(path, cause));
            }
        }
    }
    let scheme = Scheme::new(&Vec::from_iter(tags), true);
    sentences.retain(|sentence| !sentence.is_empty());
    Ok(sentences
        .iter()
        .map(|sentence| join_words(sentence, &scheme))
        .collect())
}
