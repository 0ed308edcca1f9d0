//! Splits a text into chunks of a bounded number of tokens.

use std::ops::Range;

use crate::tasks::tag::group_words;
use crate::tokenizer::Tokens;

#[derive(Clone, Copy)]
pub struct Chunking {
    pub size: usize,
    /// Less than `size`.
    pub overlap: usize,
}

impl Chunking {
    /// Returns the byte range of each chunk. A chunk starts and ends with a word, unless the word is too
    /// long for that. A text without tokens has one empty chunk.
    pub fn split(self, text: &str, tokens: &Tokens) -> Vec<Range<usize>> {
        let token_count = tokens.ids.len();
        let word_starts: Vec<usize> = group_words(text, &tokens.bytes)
            .iter()
            .map(|word| word.token)
            .collect();
        // Returns the last word boundary in `min..=max`, or else `max`.
        let find_boundary = |min: usize, max: usize| {
            let candidates = &word_starts[..word_starts.partition_point(|&start| start <= max)];
            candidates
                .last()
                .copied()
                .filter(|&start| start >= min)
                .unwrap_or(max)
        };
        let mut chunks = Vec::new();
        let mut start = 0;
        while start < token_count {
            let mut end = token_count;
            if token_count - start > self.size {
                end = find_boundary(start + self.overlap + 1, start + self.size);
            }
            let (first, last) = (tokens.bytes[start].start, tokens.bytes[end - 1].end);
            let piece = &text[first..last.max(first)];
            let first = first + piece.len() - piece.trim_start().len();
            chunks.push(first..first + piece.trim().len());
            if end == token_count {
                return chunks;
            }
            let next = end - self.overlap;
            start = if self.overlap == 0 {
                end
            } else {
                find_boundary((start + 1).max(next.saturating_sub(self.overlap)), next)
            };
        }
        vec![Range::default()]
    }
}
