//! `spot-expander check`, on a config file or on Helm values that hold one.

use std::io::{Write, stdout};
use std::path::Path;

use anyhow::Context;

use super::generate::{self, Document};
use crate::config;

pub fn run(file: &Path) -> anyhow::Result<()> {
    let (name, text) = (file.display(), config::read(file));
    let values = text.as_deref().map_or(Ok(None), Document::find);
    let is_empty = text.as_deref().is_ok_and(|text| text.trim().is_empty());
    let detail = match (config::settings_in(file, text), values) {
        (Ok(_), _) if is_empty => " as a config file, but it is empty".into(),
        (Ok(_), _) => String::new(),
        (_, Ok(Some(values))) => format!(", in the mode {}", generate::check(&values, file)?),
        (_, Err(mistake)) => return Err(mistake).context(format!("can't use {name}")),
        (Err(mistake), Ok(None)) => return Err(mistake.into()),
    };
    let advice = "`plan` or `doctor` can tell whether its selectors match";
    Ok(writeln!(stdout(), "{name} is valid{detail}; {advice}")?)
}
