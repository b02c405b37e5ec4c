//! The YAML file. Every key is optional, and an unknown one is an error.

use std::path::{Path, PathBuf};

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;
use spot_expander_core::model::{FailureClass, Timing, brief, sanitize};
use spot_expander_core::settings::{Mode, Settings};

use super::nodes::{DecayKeys, RebalanceKeys, decay_sets};
use super::ranking::{
    CommitmentKeys, NodeGroupKeys, OverrideKeys, PriceKeys, SpreadKeys, TierKeys, commitments,
};
use super::values::{Count, Percent, Span};
use super::yaml;
use super::yaml::{OrEmpty, each_located, located};

#[derive(Debug, thiserror::Error)]
#[error("can't use the config file {path}: {cause}")]
pub struct ConfigError {
    path: PathBuf,
    cause: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Root {
    mode: Option<Mode>,
    #[serde(with = "OrEmpty")]
    backoff: BackoffKeys,
    #[serde(with = "OrEmpty")]
    budget: BudgetKeys,
    launch_timeout: Option<Span>,
    tie_tolerance: Option<Percent>,
    availability_weight: Option<Percent>,
    #[serde(with = "OrEmpty")]
    prices: PriceKeys,
    #[serde(with = "OrEmpty")]
    node_groups: Vec<Spanned<NodeGroupKeys>>,
    #[serde(with = "OrEmpty")]
    commitments: Vec<Spanned<CommitmentKeys>>,
    #[serde(with = "OrEmpty")]
    spread: SpreadKeys,
    #[serde(with = "OrEmpty")]
    tiers: Vec<Spanned<TierKeys>>,
    #[serde(with = "OrEmpty")]
    polling: PollingKeys,
    #[serde(with = "OrEmpty")]
    handover: HandoverKeys,
    #[serde(with = "OrEmpty")]
    rebalance: RebalanceKeys,
    #[serde(with = "OrEmpty")]
    decay: Vec<Spanned<DecayKeys>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct BackoffKeys {
    capacity: Option<Spanned<TimingKeys>>,
    price: Option<Spanned<TimingKeys>>,
    quota: Option<Spanned<TimingKeys>>,
    network: Option<Spanned<TimingKeys>>,
    config: Option<Spanned<TimingKeys>>,
    transient: Option<Spanned<TimingKeys>>,
    timeout: Option<Spanned<TimingKeys>>,
    unknown: Option<Spanned<TimingKeys>>,
    half_life: Option<Span>,
    forget_after: Option<Span>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TimingKeys {
    initial: Option<Span>,
    max: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct BudgetKeys {
    attempts: Option<Count>,
    wait: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct PollingKeys {
    groups: Option<Span>,
    spot_prices: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HandoverKeys {
    attempts: Option<Count>,
    #[serde(rename = "maxNodesPerHour")]
    nodes_per_hour: Option<Count>,
    #[serde(rename = "maxLingeringNodes", deserialize_with = "removed")]
    _lingering_nodes: (),
    #[serde(rename = "maxRequestAge", deserialize_with = "removed")]
    _request_age: (),
    #[serde(rename = "launchInstances", deserialize_with = "removed")]
    _launch_instances: (),
}

/// An operator who set one of these expects size writes, and must hear that there are none.
fn removed<'de, D: Deserializer<'de>>(_: D) -> Result<(), D::Error> {
    Err(Error::custom(
        "hand-over no longer writes sizes: remove handover.maxLingeringNodes, maxRequestAge and \
         launchInstances, and grant deploy/aws/iam-policy-handover.json (see CHANGELOG.md)",
    ))
}

/// The defaults, where there is no file.
pub fn load(path: Option<&Path>) -> Result<Settings, ConfigError> {
    path.map_or(Ok(Settings::default()), |path| settings_in(path, yaml::read(path)))
}

pub fn settings_in(path: &Path, text: Result<String, String>) -> Result<Settings, ConfigError> {
    text.and_then(|text| parse(&text))
        .map_err(|cause| ConfigError { path: path.to_owned(), cause: sanitize(&cause) })
}

/// Whatever else is wrong with the file.
pub fn mode_in(text: &str) -> Option<Mode> {
    #[derive(Deserialize)]
    struct Keys {
        mode: Mode,
    }
    yaml::parse::<Keys>(text).ok().map(|keys| keys.mode)
}

fn parse(text: &str) -> Result<Settings, String> {
    let root = yaml::parse::<Option<Root>>(text)?.unwrap_or_default();
    let Root { backoff, budget, prices, polling, handover, .. } = root;
    let launch_timeout = root.launch_timeout.map(|span| span.0);
    let mut settings = Settings { mode: root.mode, launch_timeout, ..Settings::default() };
    for (setting, span) in [
        (&mut settings.half_life, backoff.half_life),
        (&mut settings.forget_after, backoff.forget_after),
        (&mut settings.polling.groups, polling.groups),
        (&mut settings.polling.spot_prices, polling.spot_prices),
    ] {
        *setting = span.map_or(*setting, |span| span.0);
    }
    for (class, keys) in [
        (FailureClass::Capacity, backoff.capacity),
        (FailureClass::Price, backoff.price),
        (FailureClass::Quota, backoff.quota),
        (FailureClass::Network, backoff.network),
        (FailureClass::Config, backoff.config),
        (FailureClass::Transient, backoff.transient),
        (FailureClass::Timeout, backoff.timeout),
        (FailureClass::Unknown, backoff.unknown),
    ] {
        if let Some((keys, timing)) = keys.zip(settings.backoff.get_mut(&class)) {
            *timing = located(keys, |keys| keys.over(*timing))?;
        }
    }
    settings.handover.nodes_per_hour = handover.nodes_per_hour.map(|count| count.0);
    settings.attempts = budget.attempts.map(|count| count.0);
    settings.handover.attempts = handover.attempts.map(|count| count.0);
    settings.wait = budget.wait.map(|span| span.0);
    settings.tie_tolerance = root.tie_tolerance.map_or(settings.tie_tolerance, |percent| percent.0);
    settings.availability_weight = root.availability_weight.map_or(0.0, |percent| percent.0);
    settings.ceiling = prices.ceiling.map(|price| price.0);
    settings.price_rules = each_located(prices.overrides, OverrideKeys::rule)?;
    settings.node_groups = each_located(root.node_groups, NodeGroupKeys::stated)?;
    settings.commitments = commitments(root.commitments)?;
    settings.spread = root.spread.over(settings.spread);
    settings.tiers = each_located(root.tiers, TierKeys::tier)?;
    settings.rebalance = root.rebalance.settings();
    settings.decay = decay_sets(root.decay)?;
    Ok(settings)
}

impl TimingKeys {
    /// Where only one end is given, the other's default gives way to it.
    fn over(self, default: Timing) -> Result<Timing, String> {
        match (self.initial, self.max) {
            (Some(Span(initial)), Some(Span(max))) if max < initial => {
                Err(format!("max is shorter than initial: make it {} or more", brief(initial)))
            }
            (Some(Span(initial)), max) => {
                Ok(Timing { initial, max: max.map_or(default.max.max(initial), |max| max.0) })
            }
            (None, Some(Span(max))) => Ok(Timing { initial: default.initial.min(max), max }),
            (None, None) => Ok(default),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_documented_defaults_are_the_defaults() {
        let page = include_str!("../../docs/configuration.md");
        let mut examples =
            page.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
        assert_eq!(parse(examples.next().unwrap()), Ok(Settings::default()));
        for example in examples {
            assert_ne!(parse(example).unwrap(), Settings::default(), "{example}");
        }
    }

    #[test]
    fn a_file_as_people_save_it_gives_the_same_settings() {
        let clean = parse("budget:\n  wait: 90s\n").unwrap();
        assert_eq!(clean.wait, Some(Duration::from_secs(90)));
        for typed in [
            "\u{feff}budget:\r\n  wait: 1m30s\r\n",
            "---\n# ours\nbudget: {wait: '1m 30s'}  \n\n",
            "budget:\n    wait: 1.5m # enough\ntiers:\nprices:\nrebalance:\ndecay:\n",
        ] {
            assert_eq!(parse(typed).as_ref(), Ok(&clean), "{typed:?}");
        }
    }

    #[test]
    fn a_selector_is_one_expression_or_a_list() {
        for (typed, name) in [
            ("[a, b-.*]", "b-1"),
            ("\n      - a\n      - b", "a"),
            ("'2024'", "2024"),
            ("'on'", "on"),
            ("'1.10'", "1.10"),
            ("[2024, a]", "2024"),
            ("[on]", "on"),
            ("[1.10]", "1.10"),
        ] {
            let tiers = parse(&format!("tiers:\n  - groups: {typed}")).unwrap().tiers;
            let groups = tiers[0].selector.groups.as_ref().unwrap();
            assert!(groups.matches(name) && !groups.matches("c"), "{typed}");
        }
    }

    #[test]
    fn a_bare_name_that_yaml_takes_for_no_text_must_be_quoted() {
        for name in ["2024", "-1", "007", "0x10", "1_000", "1.10", "1e3", "on", "No", "true"] {
            let error = parse(&format!("tiers:\n  - groups: {name}")).unwrap_err();
            assert!(error.contains("in quotes") && error.contains("line 2,"), "{name}: {error}");
        }
    }

    #[test]
    fn an_empty_file_gives_the_defaults() {
        for empty in ["", "\n", "# nothing yet\n", "---\n"] {
            assert_eq!(parse(empty), Ok(Settings::default()), "{empty:?}");
        }
    }

    #[test]
    fn a_mistake_is_refused_with_its_line_and_the_fix() {
        for (text, line, fix) in [
            ("budget:\n  atempts: 2", 2, "attempts"),
            ("\nmode: live", 2, "shadow, pick, handover"),
            ("budget:\n  attempts: 0", 2, "1 or more"),
            ("budget:\n  attempts: two", 2, "1 or more"),
            ("\nlaunchTimeout: 300", 2, "such as 90s"),
            ("launchTimeout: 0s", 1, "from 1s"),
            ("\n\ntieTolerance: 0.03", 3, "with the sign"),
            ("prices:\n  ceiling: -1", 2, "amount per hour"),
            ("prices:\n  ceiling: 0,5", 2, "amount per hour"),
            ("prices:\n  overrides:\n    - groups: a", 3, "exactly one"),
            ("prices:\n  overrides:\n    - {purchase: reserved, hourly: 1}", 3, "on-demand"),
            ("nodeGroups:\n  - {groups: a}", 2, "`instanceType` or `purchase`"),
            ("nodeGroups:\n  - {purchase: spot}", 2, "needs `groups`"),
            ("commitments:\n  - {name: a}", 2, "exactly one"),
            ("commitments:\n  - {name: a, nodes: 1, vcpus: 4}", 2, "exactly one"),
            (
                "commitments:\n  - {name: a, nodes: 1}\n  - {name: a, hourly: 2}",
                3,
                "two commitments",
            ),
            ("spread:\n  maxPoolShare: 0%", 2, "above 0%"),
            ("tiers:\n  - groups: '*spot*'", 2, "spot-.*"),
            ("tiers:\n  - groups: a\n  - limit: 1m", 3, "`groups` or `labels`"),
            ("backoff:\n  quota: {initial: 1h, max: 5m}", 2, "1h or more"),
            ("prices:\n  overrides:\n    - hourly: 0\n      groups:\n", 4, "is blank"),
            ("prices:\n  overrides:\n    - {hourly: 0, instanceTypes: ''}", 3, "is blank"),
            ("prices:\n  overrides:\n    - {hourly: 0, labels: }", 3, "is blank"),
            ("prices:\n  overrides:\n    - {hourly: 0, purchase: }", 3, "is blank"),
            ("commitments:\n  - {name: a, nodes: 1, groups: []}", 2, "is blank"),
            ("decay:\n  - {name: a, over: 1h, groups: }", 2, "is blank"),
            ("tiers:\n  - groups: [a, '*b']", 2, "spot-.*"),
            ("# a\u{a0}note\nbudget:\n  wait:\u{a0}1m", 3, "non-breaking space"),
            ("budget:\n\u{a0}\u{a0}wait: 1m", 2, "non-breaking space"),
            ("rebalance:\n  moveEmptyDir: tmp", 2, "a list of volume names"),
            ("decay:\n  - {name: a, over: 1h, swap: true}", 2, "cpu or memory"),
            ("rebalance:\n  return: {mode: sometimes}", 2, "grace-and-gap"),
            ("rebalance:\n  maxDrains: 0%", 2, "such as 10%"),
            ("decay:\n  - {name: a}", 2, "exactly one"),
            ("decay:\n  - {name: 'a\"', over: 1h}", 2, "letters"),
            ("decay:\n  - {name: a, over: 1h}\n  - {name: a, over: 2h}", 3, "two sets"),
            ("handover:\n  attempts: 3\n  maxLingeringNodes: 5", 3, "CHANGELOG.md"),
            ("handover:\n  maxRequestAge: 5m", 2, "remove handover."),
            ("handover:\n  launchInstances: false", 2, "iam-policy-handover.json"),
            ("launchTimeout: 1m\nlaunchTimeout: 2m", 2, "duplicate"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(
                error.contains(&format!("line {line},")) && error.contains(fix),
                "{text:?}: {error}"
            );
        }
    }
}
