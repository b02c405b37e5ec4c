//! Finds the chart's values in a file: plain, in an umbrella chart's, in a Flux `HelmRelease` or in
//! an Argo CD `Application`.

use std::ops::Range;

use anyhow::{Context, bail};
use serde_json::Value;

use super::chart::{Chart, Installation};
use super::sidecar::items;
use super::yaml;

/// The chart's values, and the file around them.
pub struct Document {
    pub values: Value,
    pub installation: Installation,
    /// With plain line ends.
    text: String,
    has_carriage_returns: bool,
    range: Range<usize>,
    /// JSON pointers: to the values that Helm is given, and within those to the chart's.
    outer: String,
    inner: String,
}

impl Document {
    /// `None` if the file holds no values of cluster-autoscaler's.
    pub fn find(file: &str) -> anyhow::Result<Option<Self>> {
        let text = file.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let mut found = Vec::new();
        for range in yaml::documents(&text) {
            // A mistake is then reported with its line in the file.
            let earlier = "\n".repeat(text[..range.start].lines().count());
            let root = yaml::parse(&(earlier + &text[range.clone()]))?;
            for (outer, installation) in releases(&root) {
                let given = match root.pointer(&outer) {
                    Some(Value::String(text)) => yaml::parse(text).context("in helm.values")?,
                    given => given.cloned().unwrap_or_default(),
                };
                for (inner, values) in charts(&given, "") {
                    let mut installation = installation.clone();
                    installation.alias = inner.rsplit_once('/').map(|(_, alias)| alias.into());
                    installation.global = given["global"].clone();
                    found.push(Self {
                        values: values.clone(),
                        installation,
                        text: text.clone(),
                        has_carriage_returns: file.contains("\r\n"),
                        range: range.clone(),
                        outer: outer.clone(),
                        inner,
                    });
                }
            }
        }
        if found.len() > 1 {
            bail!(
                "it has values for {} cluster-autoscalers: keep each in a file of its own",
                found.len()
            );
        }
        Ok(found.pop())
    }

    pub fn chart(&self) -> Chart<'_> {
        Chart { values: &self.values, installation: &self.installation }
    }

    /// The whole file, with these in place of the chart's values.
    pub fn with(&self, values: Value) -> anyhow::Result<String> {
        let own = &self.text[self.range.clone()];
        let mut root = yaml::parse(own)?;
        let place = |within: &mut Value| {
            within
                .pointer_mut(&self.inner)
                .map(|place| *place = values)
                .context("the values have moved")
        };
        match root.pointer_mut(&self.outer).context("the values have moved")? {
            Value::String(text) => {
                let mut given = yaml::parse(text)?;
                place(&mut given)?;
                *text = yaml::edit(text, &given)?;
            }
            given => place(given)?,
        }
        // `helm get values` begins with this heading, unless it is given `-o yaml`.
        root.as_object_mut().and_then(|keys| keys.remove("USER-SUPPLIED VALUES"));
        let mut text = self.text.clone();
        text.replace_range(self.range.clone(), &yaml::edit(own, &root)?);
        Ok(if self.has_carriage_returns { text.replace('\n', "\r\n") } else { text })
    }

    /// The config file that these values hold, moved to where it stands in the whole file, so that
    /// a mistake in it is reported with the line that an editor shows.
    pub fn in_place(&self, config: &str) -> String {
        let lines: Vec<_> = self.text.lines().collect();
        let is_it = |&at: &usize| {
            let follows = config.lines().zip(&lines[at + 1..]).all(|(a, b)| a.trim() == b.trim());
            lines[at].trim_start().starts_with("config.yaml: |") && follows
        };
        let Some(at) = (0..lines.len()).find(is_it) else { return config.into() };
        let first = lines[at + 1..].iter().find(|line| !line.trim().is_empty());
        let depth = first.map_or(0, |line| yaml::indent(line));
        "\n".repeat(at + 1) + &textwrap::indent(config, &" ".repeat(depth))
    }
}

/// Each place in this document that gives Helm values, and what the document says of that release.
fn releases(root: &Value) -> Vec<(String, Installation)> {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let (spec, name) = (&root["spec"], text(&root["metadata"]["name"]));
    let set = |within: &Value, keys: &[&'static str]| {
        keys.iter().copied().find(|key| items(&within[key]).next().is_some())
    };
    let version =
        |chart: &Value, key| text(&chart[key]).filter(|_| chart["chart"] == "cluster-autoscaler");
    match root["kind"].as_str() {
        Some("HelmRelease") => {
            let target = text(&spec["targetNamespace"]);
            let prefix = target.as_ref().map(|target| format!("{target}-")).unwrap_or_default();
            let installation = Installation {
                release: text(&spec["releaseName"]).or(name.map(|name| prefix + &name)),
                namespace: target.or(text(&root["metadata"]["namespace"])),
                version: version(&spec["chart"]["spec"], "version"),
                unseen: set(spec, &["valuesFrom"])
                    .or(set(&spec["chart"]["spec"], &["valuesFiles"])),
                ..Installation::default()
            };
            vec![("/spec/values".into(), installation)]
        }
        Some("Application") => {
            let several =
                items(&spec["sources"]).zip(0..).map(|(it, n)| (format!("sources/{n}"), it));
            let mut sources: Vec<_> = several.collect();
            // Argo CD ignores `source` beside `sources`, and `values` beside `valuesObject`.
            if sources.is_empty() {
                sources.push(("source".into(), &spec["source"]));
            }
            let release = |(path, source): (String, &Value)| {
                let helm = &source["helm"];
                let key = if helm["valuesObject"].is_object() { "valuesObject" } else { "values" };
                let installation = Installation {
                    release: text(&helm["releaseName"]).or(name.clone()),
                    namespace: text(&spec["destination"]["namespace"]),
                    version: version(source, "targetRevision"),
                    unseen: set(helm, &["valueFiles", "parameters", "fileParameters"]),
                    ..Installation::default()
                };
                (format!("/spec/{path}/helm/{key}"), installation)
            };
            sources.into_iter().map(release).collect()
        }
        Some(_) if root["apiVersion"].is_string() => Vec::new(),
        _ => vec![(String::new(), Installation::default())],
    }
}

/// An umbrella chart may give the chart any alias, so its values are known by their keys.
fn charts<'a>(values: &'a Value, path: &str) -> Vec<(String, &'a Value)> {
    let chart = Chart { values, installation: &Installation::default() };
    if chart.names_groups() || chart.sidecar().is_some() {
        return vec![(path.into(), values)];
    }
    let children = values.as_object().into_iter().flatten();
    let subcharts = children.filter(|(name, _)| *name != "global" && !name.contains(['/', '~']));
    subcharts.flat_map(|(name, values)| charts(values, &format!("{path}/{name}"))).collect()
}
