//! Reading YAML so that a mistake is reported with its line.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use bytesize::ByteSize;
use serde::de::DeserializeOwned;
use serde_saphyr::Spanned;

/// A section whose lines are all commented out is null in YAML.
pub type OrEmpty = serde_with::As<serde_with::DefaultOnNull>;

/// Up to the most that a Kubernetes config map holds.
pub fn read(path: &Path) -> Result<String, String> {
    read_up_to(path, ByteSize::mib(1))
}

pub fn read_up_to(path: &Path, limit: ByteSize) -> Result<String, String> {
    let mut text = String::new();
    match File::open(path).and_then(|file| file.take(limit.as_u64() + 1).read_to_string(&mut text))
    {
        Ok(length) if length as u64 > limit.as_u64() => {
            Err(format!("it is larger than {limit:.0}"))
        }
        Ok(_) => Ok(text),
        Err(error) => Err(error.to_string()),
    }
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_saphyr::from_str(plainly_spaced(text)?).map_err(|error| explained(&error))
}

/// Of a file that may hold several documents.
pub fn parse_all<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, String> {
    serde_saphyr::from_multiple(plainly_spaced(text)?).map_err(|error| explained(&error))
}

fn explained(error: &serde_saphyr::Error) -> String {
    error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter)
}

/// Text that is copied from a web page has non-breaking spaces, which YAML takes for letters.
fn plainly_spaced(text: &str) -> Result<&str, String> {
    for (line, number) in text.lines().zip(1..) {
        let code = line.split('#').next().unwrap_or_default();
        let shapes_it = |(at, _): &(usize, _)| {
            code[..*at].trim_start().is_empty()
                || code[..*at].ends_with([':', '-', ','])
                || code[*at..].trim().is_empty()
        };
        if let Some((at, _)) = code.match_indices('\u{a0}').find(shapes_it) {
            let column = code[..at].chars().count() + 1;
            return Err(format!(
                "there is a non-breaking space (U+00A0): type a plain one at line {number}, column {column}"
            ));
        }
    }
    Ok(text)
}

pub fn located<K, T>(
    keys: Spanned<K>,
    check: impl FnOnce(K) -> Result<T, String>,
) -> Result<T, String> {
    let (line, column) = (keys.referenced.line(), keys.referenced.column());
    check(keys.value).map_err(|fault| format!("{fault} at line {line}, column {column}"))
}

pub fn each_located<K, T>(
    list: Vec<Spanned<K>>,
    mut check: impl FnMut(K) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    list.into_iter().map(|keys| located(keys, &mut check)).collect()
}
