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
    serde_saphyr::from_str(text).map_err(|error| {
        error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter)
    })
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
