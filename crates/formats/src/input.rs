//! Files that people type: read within a size limit, decoded, and parsed as YAML or JSON.
//!
//! An error gives the file, the line and the cause. It never shows the line itself, which may hold
//! a key or a password.

mod yaml;

#[cfg(test)]
mod tests;

use std::{
    borrow::Cow,
    fmt,
    fs::File,
    io::{self, Read},
    path::Path,
};

use serde::de::DeserializeOwned;

use self::yaml::Limits;

pub use self::yaml::Anchors;

pub const MIB: usize = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    /// What the user calls the input: a path, or `standard input`.
    pub file: String,
    pub line: Option<u64>,
    pub cause: String,
}

impl Error {
    pub fn new(file: &str, line: Option<u64>, cause: impl Into<String>) -> Self {
        Self { file: file.to_owned(), line, cause: cause.into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}, line {line}: {}", self.file, self.cause),
            None => write!(f, "{}: {}", self.file, self.cause),
        }
    }
}

impl std::error::Error for Error {}

/// Reads and parses a YAML or JSON file of at most `max_bytes`. The path `-` is standard input.
pub fn load<T: DeserializeOwned>(path: &Path, max_bytes: usize) -> Result<T, Error> {
    parse(&name_of(path), &read(path, max_bytes)?)
}

/// Reads a text file of at most `max_bytes`. The path `-` is standard input.
pub fn read(path: &Path, max_bytes: usize) -> Result<String, Error> {
    let name = name_of(path);
    let bytes = if path == Path::new("-") {
        read_bounded(io::stdin().lock(), 0, max_bytes)
    } else {
        File::open(path).and_then(|file| read_bounded(&file, file.metadata()?.len(), max_bytes))
    };
    let mut bytes = bytes.map_err(|error| {
        let cause = match error.kind() {
            io::ErrorKind::FileTooLarge => {
                format!("it is larger than the limit of {} MiB", max_bytes as f64 / MIB as f64)
            }
            _ => format!("cannot read it: {error}"),
        };
        Error::new(&name, None, cause)
    })?;
    match decode(&name, &bytes)? {
        // A fleet file is too large to copy for nothing.
        Cow::Borrowed(text) => {
            let mark_length = bytes.len() - text.len();
            bytes.drain(..mark_length);
            String::from_utf8(bytes).map_err(|error| Error::new(&name, None, error.to_string()))
        }
        Cow::Owned(text) => Ok(text),
    }
}

/// Reads to the end, or fails with `FileTooLarge`. `size` is only a hint: a pipe has none, and a
/// file can grow.
pub fn read_bounded(reader: impl Read, size: u64, max_bytes: usize) -> io::Result<Vec<u8>> {
    if size > max_bytes as u64 {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    reader.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > max_bytes { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
}

/// UTF-8, or UTF-16 after its byte order mark, which is dropped. Line endings stay as they are.
pub fn decode<'a>(file: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>, Error> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let at =
        if malformed { text.find(['\0', char::REPLACEMENT_CHARACTER]) } else { text.find('\0') };
    let Some(at) = at else { return Ok(text) };
    let cause = "this is not UTF-8 text; save the file as UTF-8";
    Err(Error::new(file, Some(line_at(&text, at)), cause))
}

/// Parses one YAML or JSON document. Time and memory are bounded by the length of `text`.
pub fn parse<T: DeserializeOwned>(file: &str, text: &str) -> Result<T, Error> {
    parse_with(file, text, Anchors::Small)
}

pub fn parse_with<T: DeserializeOwned>(
    file: &str,
    text: &str,
    anchors: Anchors,
) -> Result<T, Error> {
    // Templates often leave a separator after the last document.
    let text = text.trim_end().strip_suffix("\n---").unwrap_or(text);
    let limits = Limits::new(text, anchors);
    serde_saphyr::from_str_with_options(text, limits.options()).map_err(|error| {
        let mut cause = yaml::cause(&error, &limits);
        if let Some(place) = yaml::place_of_error::<T>(text, &limits) {
            cause += &format!(" (at {place})");
        }
        // It comes with text copied from a web page, and can't be seen.
        if let Some(at) = text.find('\u{a0}') {
            let line = line_at(text, at);
            cause += &format!(
                "; line {line} has a non-breaking space, which YAML does not take for a space"
            );
        }
        Error::new(file, yaml::line(&error), cause)
    })
}

fn line_at(text: &str, offset: usize) -> u64 {
    1 + text[..offset].matches('\n').count() as u64
}

pub fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
}
