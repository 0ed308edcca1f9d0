//! Reads SentencePiece's unigram models (Kudo, "Subword Regularization", 2018).

use std::path::Path;

use prost::Message;
use tokenizers::models::unigram::Unigram;
use tokenizers::normalizers::{
    self, Lowercase, Precompiled, Replace, Strip, replace::ReplacePattern,
};
use tokenizers::{NormalizerWrapper, Result};

#[derive(Message)]
struct Model {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<Piece>,
    #[prost(message, optional, tag = "2")]
    trainer: Option<Trainer>,
    #[prost(message, optional, tag = "3")]
    normalizer: Option<Normalizer>,
}

#[derive(Message)]
struct Piece {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(float, tag = "2")]
    score: f32,
}

#[derive(Message)]
struct Trainer {
    /// 1, the default, is unigram.
    #[prost(int32, optional, tag = "3")]
    algorithm: Option<i32>,
}

#[derive(Message)]
struct Normalizer {
    #[prost(bytes, tag = "2")]
    precompiled_charsmap: Vec<u8>,
}

/// `edit_pieces` may change the list of pieces and their scores.
pub fn read_model(
    path: &Path,
    lowercase: bool,
    edit_pieces: impl FnOnce(&mut Vec<(String, f64)>),
) -> Result<(Unigram, NormalizerWrapper)> {
    let model = Model::decode(&sampan::model_files::read_file(path)?[..])?;
    if model
        .trainer
        .and_then(|trainer| trainer.algorithm)
        .is_some_and(|algorithm| algorithm != 1)
    {
        return Err("only SentencePiece's unigram models are implemented".into());
    }
    let mut pieces: Vec<_> = model
        .pieces
        .into_iter()
        .map(|piece| (piece.text, piece.score.into()))
        .collect();
    edit_pieces(&mut pieces);
    let unknown_id = pieces
        .iter()
        .position(|(text, _)| text == "<unk>" || text == "[UNK]");
    let mut steps: Vec<NormalizerWrapper> = Vec::new();
    if lowercase {
        steps.push(Lowercase.into());
    }
    if let Some(Normalizer {
        precompiled_charsmap,
    }) = model
        .normalizer
        .filter(|normalizer| !normalizer.precompiled_charsmap.is_empty())
    {
        steps.push(Precompiled::from(&precompiled_charsmap)?.into());
    }
    steps.extend([
        Strip::new(true, true).into(),
        Replace::new(ReplacePattern::Regex(" {2,}".into()), " ")?.into(),
    ]);
    Ok((
        Unigram::from(pieces, unknown_id, false)?,
        normalizers::Sequence::new(steps).into(),
    ))
}
