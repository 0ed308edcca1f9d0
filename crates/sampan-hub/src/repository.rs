//! Resolves a revision of a repository to a verified snapshot directory.

use std::fs;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use ureq::http::Method;

use crate::cache::{Snapshot, write_atomically};
use crate::cancellation::Cancellation;
use crate::download::{Download, retry};
use crate::environment::Environment;
use crate::error::{Error, Result};
use crate::http::Client;
use crate::selection::FileSelection;

/// The timeout of the revision request when a cached snapshot is available as a fallback.
const CACHED_METADATA_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_METADATA_BYTES: usize = 64 << 20;
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// Splits `owner/name` or `owner/name@revision` into the id and the revision, which defaults to
/// `main`. Returns `None` for any other text.
pub fn parse_repository_id(text: &str) -> Option<(&str, &str)> {
    let (id, revision) = text.split_once('@').unwrap_or((text, "main"));
    is_valid_revision_of(id, revision).then_some((id, revision))
}

fn is_valid_revision_of(id: &str, revision: &str) -> bool {
    let Some((owner, name)) = id.split_once('/') else {
        return false;
    };
    is_valid_name(owner) && is_valid_name(name) && revision.split('/').all(is_valid_name)
}

/// Returns whether `name` is safe as a segment of both a URL and a path.
fn is_valid_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    !name.is_empty() && !name.starts_with('.') && name.bytes().all(is_allowed)
}

fn is_relative_without_traversal(name: &str) -> bool {
    Path::new(name)
        .components()
        .all(|component| matches!(component, Component::Normal(_) | Component::CurDir))
}

fn encode_path_segment(segment: &str) -> String {
    utf8_percent_encode(segment, ESCAPED_IN_PATHS).to_string()
}

#[derive(Deserialize)]
struct RevisionInfo {
    #[serde(rename = "sha")]
    commit: String,
    #[serde(rename = "siblings")]
    files: Vec<FileInfo>,
}

#[derive(Deserialize)]
struct FileInfo {
    #[serde(rename = "rfilename")]
    name: String,
}

/// One revision of a repository on the hub.
pub struct Repository<'a> {
    id: &'a str,
    revision: &'a str,
    cache_name: String,
    environment: Environment,
}

impl<'a> Repository<'a> {
    /// Reads the `HF_*` environment variables. `id` has the form `owner/name`, and `revision` is a
    /// branch, tag or commit.
    pub fn new(id: &'a str, revision: &'a str) -> Result<Self> {
        if !is_valid_revision_of(id, revision) {
            return Err(Error::Permanent(format!(
                "invalid repository id {id:?} or revision {revision:?}"
            )));
        }
        Ok(Self {
            id,
            revision,
            cache_name: format!("models--{}", id.replace('/', "--")),
            environment: Environment::read().map_err(Error::Permanent)?,
        })
    }

    /// Returns a directory that holds the selected files, verified against their hashes.
    ///
    /// If the download fails, or `HF_HUB_OFFLINE` is set, the cached snapshot is used.
    pub fn fetch(
        &self,
        selection: &(impl FileSelection + ?Sized),
        cancellation: Cancellation,
    ) -> Result<PathBuf> {
        let mut snapshot = Snapshot::open(&self.get_directory(), &self.read_cached_commit());
        let is_cached = selection.is_cached_in(&snapshot.directory);
        let cause = if self.environment.is_offline {
            "HF_HUB_OFFLINE is set".to_owned()
        } else {
            match self.download_current_commit(selection, is_cached, cancellation) {
                Err(Error::Transient(cause)) if !is_cached => {
                    return Err(Error::Transient(format!("it is not cached, and {cause}")));
                }
                Err(Error::Transient(cause) | Error::Permanent(cause)) => cause,
                result => return result,
            }
        };
        if !is_cached {
            return Err(Error::Permanent(format!("it is not cached, and {cause}")));
        }
        let cached_names = snapshot.list_files();
        for name in selection.select(&cached_names).map_err(Error::Permanent)? {
            if !snapshot.verify_offline(name, cancellation)? {
                return Err(Error::Permanent(format!(
                    "its cached {name} is damaged or missing, and {cause}"
                )));
            }
        }
        snapshot.save_manifest();
        Ok(snapshot.directory)
    }

    fn get_directory(&self) -> PathBuf {
        self.environment.cache_directory.join(&self.cache_name)
    }

    fn get_reference_path(&self) -> PathBuf {
        self.get_directory().join("refs").join(self.revision)
    }

    fn get_file_url(&self, commit: &str, name: &str) -> String {
        let segments: Vec<_> = name.split('/').map(encode_path_segment).collect();
        let endpoint = &self.environment.endpoint;
        format!(
            "{endpoint}/{}/resolve/{commit}/{}",
            self.id,
            segments.join("/")
        )
    }

    fn read_cached_commit(&self) -> String {
        let commit = fs::read_to_string(self.get_reference_path());
        commit.as_deref().unwrap_or(self.revision).trim().to_owned()
    }

    fn fetch_revision_info(&self, client: &Client, timeout: Duration) -> Result<RevisionInfo> {
        let endpoint = &self.environment.endpoint;
        let revision = encode_path_segment(self.revision);
        let url = format!("{endpoint}/api/models/{}/revision/{revision}", self.id);
        let mut response = client.send(Method::GET, &url, 0, timeout)?;
        let mut body = Vec::new();
        while body.len() < MAX_METADATA_BYTES
            && let Some(chunk) = response.read_chunk()?
        {
            body.extend(chunk);
        }
        match serde_json::from_slice::<RevisionInfo>(&body) {
            Ok(info) if is_valid_name(&info.commit) => Ok(info),
            _ => Err(Error::Transient(
                "the hub's response does not describe a revision".into(),
            )),
        }
    }

    fn download_current_commit(
        &self,
        selection: &(impl FileSelection + ?Sized),
        is_cached: bool,
        cancellation: Cancellation,
    ) -> Result<PathBuf> {
        let environment = &self.environment;
        let client = &Client::new(environment.token.clone(), cancellation);
        let timeout = environment.metadata_timeout;
        let RevisionInfo { commit, files } = if is_cached {
            self.fetch_revision_info(client, timeout.min(CACHED_METADATA_TIMEOUT))?
        } else {
            retry(cancellation, || self.fetch_revision_info(client, timeout))?
        };
        let mut names: Vec<String> = files.into_iter().map(|file| file.name).collect();
        // The names come from the server, and must not escape the snapshot directory.
        names.retain(|name| is_relative_without_traversal(name));

        let mut snapshot = Snapshot::open(&self.get_directory(), &commit);
        for name in selection.select(&names).map_err(Error::Permanent)? {
            if snapshot.is_verified(name) {
                continue;
            }
            selection
                .check_before_download(&snapshot.directory, name)
                .map_err(Error::Permanent)?;
            let download = Download {
                environment,
                client,
                cancellation,
                url: self.get_file_url(&commit, name),
                name,
                cache_name: &self.cache_name,
            };
            let blob = retry(cancellation, || download.fetch_metadata())?;
            download.store(&blob, &snapshot.directory.join(name))?;
            snapshot.mark_verified(name, blob)?;
        }
        snapshot.mark_complete();
        snapshot.save_manifest();
        // The reference is updated last, so that a failed update leaves the older commit in use.
        if self.read_cached_commit() != commit {
            write_atomically(&self.get_reference_path(), commit.as_bytes())?;
        }
        Ok(snapshot.directory)
    }
}
