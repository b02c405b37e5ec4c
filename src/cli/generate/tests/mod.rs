mod files;
mod patches;
mod values;

use serde_json::Value;

use super::sidecar::{items, text};
use super::*;

const AWS: &str =
    "autoDiscovery: { clusterName: prod }\nawsRegion: us-east-1\nimage: { tag: v1.36.1 }\n";
const AZURE: &str =
    "cloudProvider: azure\nautoDiscovery: { clusterName: prod }\nimage: { tag: v1.36.1 }\n";

fn wanted(flags: &str) -> Wanted {
    let command = Generate::augment_args(clap::Command::new("generate").no_binary_name(true));
    let matches = command.get_matches_from(format!("--values file {flags}").split_whitespace());
    <Generate as clap::FromArgMatches>::from_arg_matches(&matches).unwrap().wanted
}

fn attempt(file: &str, flags: &str) -> Result<Printed, String> {
    let document = document_in(file);
    let printed = document.and_then(|it| super::values::add(it, Path::new("file"), &wanted(flags)));
    printed.map_err(|error| format!("{error:#}"))
}

/// Each result must pass `check`, and come out of a second run as it went in.
fn generate(file: &str, flags: &str) -> String {
    let printed = attempt(file, flags).unwrap().text;
    for flags in [flags, ""] {
        assert_eq!(attempt(&printed, flags).unwrap().text, printed);
    }
    checked(&printed).unwrap();
    printed
}

fn install(file: &str) -> String {
    generate(file, "--image ours:1")
}

fn refusal(file: &str, flags: &str) -> String {
    attempt(file, flags).map(|printed| printed.text).unwrap_err()
}

fn checked(file: &str) -> Result<Mode, String> {
    check(&document_in(file).unwrap(), Path::new("file")).map_err(|error| format!("{error:#}"))
}

fn values_in(file: &str) -> Value {
    document_in(file).unwrap().values
}

/// The file with these lines in place of its mode.
fn configured(file: &str, config: &str) -> String {
    let line = file.lines().find(|line| line.trim_start().starts_with("mode: ")).unwrap();
    file.replace(line, textwrap::indent(config, &" ".repeat(yaml::indent(line))).trim_end())
}

/// A variable of the sidecar's: its value, or else the object and the key that it comes from.
fn variable(file: &str, name: &str) -> Option<String> {
    let document = document_in(file).unwrap();
    let found = items(&document.chart().sidecar()?["env"]).find(|it| it["name"] == name)?;
    let mut sources = found["valueFrom"].as_object().into_iter().flatten();
    let source =
        sources.next().map(|(_, it)| format!("{}/{}", text(&it["name"]), text(&it["key"])));
    Some(source.unwrap_or(text(&found["value"])))
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
