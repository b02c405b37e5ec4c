//! Cluster-autoscaler's `--node-group-auto-discovery` syntax for AWS.

use std::collections::BTreeMap;

use aws_sdk_autoscaling::types::Filter;

use crate::cloud::SetupError;

const DEFAULT_TAG: &str = "k8s.io/cluster-autoscaler/enabled";

/// Tags that a group must all carry. An empty value matches any.
#[derive(Debug, PartialEq, Eq)]
pub struct Discovery(BTreeMap<String, String>);

impl Discovery {
    /// Several specs narrow each other, as they do in cluster-autoscaler.
    pub fn parse(specs: &[String]) -> Result<Self, SetupError> {
        let mut tags = BTreeMap::new();
        for spec in specs {
            let bad = || SetupError::Spec {
                spec: spec.clone(),
                syntax: "asg:tag=KEY[=VALUE][,KEY[=VALUE]…]",
            };
            let list = spec.trim().strip_prefix("asg:tag=").ok_or_else(bad)?;
            for tag in list.split(',') {
                let (key, value) = tag.split_once('=').unwrap_or((tag, ""));
                if key.trim().is_empty() {
                    return Err(bad());
                }
                tags.insert(key.trim().to_owned(), value.trim().to_owned());
            }
        }
        if tags.is_empty() {
            tags.insert(DEFAULT_TAG.to_owned(), String::new());
        }
        Ok(Self(tags))
    }

    pub(super) fn filters(&self) -> Vec<Filter> {
        let filter = |(key, value): (&String, &String)| match value.as_str() {
            "" => Filter::builder().name("tag-key").values(key).build(),
            _ => Filter::builder().name(format!("tag:{key}")).values(value).build(),
        };
        self.0.iter().map(filter).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn specs_are_merged_and_a_value_may_hold_an_equals_sign() {
        let parsed = Discovery::parse(&["asg:tag=a, b=c=d".into(), "asg:tag=e=f".into()]).unwrap();
        let tags = [("a", ""), ("b", "c=d"), ("e", "f")];
        assert_eq!(parsed, Discovery(tags.map(|(key, value)| (key.into(), value.into())).into()));
    }

    #[test]
    fn another_clouds_spec_or_an_empty_tag_is_refused() {
        for spec in ["mig:namePrefix=a", "asg:tag=", "asg:tag=a,,b", "asg:tag==x"] {
            assert!(Discovery::parse(&[spec.into()]).is_err(), "{spec}");
        }
    }
}
