//! How a caller specifies the files to fetch.

use std::path::Path;

/// A rule that selects files of a repository. A slice of names selects exactly those files.
pub trait FileSelection {
    /// Returns the required names among `available`, in download order, or an error message.
    fn select<'a>(&self, available: &'a [String]) -> Result<Vec<&'a str>, String>;

    /// Can refuse to download `name`, given the files before it in `directory`.
    fn check_before_download(&self, _directory: &Path, _name: &str) -> Result<(), String> {
        Ok(())
    }

    /// Returns whether the cached snapshot in `directory` can be used if the hub is unreachable.
    fn is_cached_in(&self, directory: &Path) -> bool;
}

impl FileSelection for [&str] {
    fn select<'a>(&self, available: &'a [String]) -> Result<Vec<&'a str>, String> {
        let mut selected = Vec::new();
        for name in self {
            match available.iter().find(|candidate| candidate == name) {
                Some(name) => selected.push(name.as_str()),
                None => return Err(format!("the repository has no file {name:?}")),
            }
        }
        Ok(selected)
    }

    fn is_cached_in(&self, directory: &Path) -> bool {
        self.iter().all(|name| directory.join(name).is_file())
    }
}
