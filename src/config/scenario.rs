//! A scenario file for `simulate`. docs/simulation.md is the reference.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_saphyr::Spanned;
use spot_expander_core::model::{CapacityType, Release, parse_duration, sanitize};
use spot_expander_core::sim::{Delays, Demand, Group, Jobs, Outages, Scenario, Site};

use super::values::{Count, Price, Span};
use super::yaml;
use super::yaml::{OrEmpty, each_located, located};

const DAY: Duration = Duration::from_hours(24);
pub(super) const LONGEST: Duration = Duration::from_hours(24 * 400);
const MAX_GROUPS: usize = 200;
/// At any one time, and in all.
const MAX_PODS: (f64, f64) = (10_000.0, 2_000_000.0);
const MAX_OUTAGES: f64 = 100_000.0;

#[derive(Debug, thiserror::Error)]
#[error("can't use {path}: {cause}")]
pub struct InputError {
    path: PathBuf,
    cause: String,
}

pub(super) fn in_file(path: &Path) -> impl Fn(String) -> InputError {
    move |cause| InputError {
        path: sanitize(&path.to_string_lossy()).into(),
        cause: sanitize(&cause),
    }
}

/// The built-in one, where there is no file.
pub fn load(path: Option<&Path>) -> Result<Scenario, InputError> {
    let text = path.map_or(Ok(include_str!("built-in.yaml").to_owned()), yaml::read);
    text.and_then(|text| yaml::parse::<Root>(&text)?.scenario())
        .map_err(in_file(path.unwrap_or("built-in.yaml".as_ref())))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Root {
    duration: Time,
    autoscaler_version: Option<Spanned<String>>,
    boot_time: Option<Span>,
    interruptions: Option<bool>,
    groups: Vec<Spanned<GroupKeys>>,
    demand: Spanned<DemandKeys>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct GroupKeys {
    name: String,
    purchase: CapacityType,
    r#type: Option<String>,
    zone: Option<String>,
    price: Price,
    pods_per_node: Option<Count>,
    max_size: Option<Count>,
    #[serde(default, with = "OrEmpty")]
    outages: Vec<OutageKeys>,
    random_outages: Option<RandomKeys>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OutageKeys {
    from: Time,
    r#for: Time,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct RandomKeys {
    up: Time,
    down: Time,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DemandKeys {
    jobs: Option<JobKeys>,
    #[serde(default, with = "OrEmpty")]
    levels: Vec<LevelKeys>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct JobKeys {
    every: Span,
    max_pods: Count,
    run_for: Time,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LevelKeys {
    from: Time,
    pods: u32,
}

/// Unlike a setting, it may be zero, or whole days.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
struct Time(Duration);

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let days = text.trim().strip_suffix('d').and_then(|days| days.trim().parse::<u32>().ok());
        let time =
            days.map(|days| DAY * days).or(parse_duration(&text)).filter(|time| *time <= LONGEST);
        time.map(Self).ok_or_else(|| {
            format!("{text:?} is not a time: write one from 0s to 400d, such as 90m")
        })
    }
}

impl Root {
    fn scenario(self) -> Result<Scenario, String> {
        let Time(duration) = self.duration;
        if duration < Duration::from_mins(1) {
            return Err("`duration` must be a minute or more".into());
        } else if !(1..=MAX_GROUPS).contains(&self.groups.len()) {
            return Err(format!("`groups` must list from 1 to {MAX_GROUPS}"));
        }
        let mut names = BTreeSet::new();
        let groups = each_located(self.groups, |keys| {
            let twice = format!("two groups are named {:?}", keys.name);
            if names.insert(keys.name.clone()) { keys.group(duration) } else { Err(twice) }
        })?;
        let clash = groups.iter().find(|(a, _)| {
            groups.iter().any(|(b, _)| a.pool == b.pool && a.price.total_cmp(&b.price).is_ne())
        });
        if let Some((group, _)) = clash {
            return Err(format!(
                "{} has the purchase, type and zone of another group, but not its price",
                group.id
            ));
        }
        let release = self.autoscaler_version.map(|text| located(text, |text| Ok(text.parse()?)));
        let delays = Delays::default();
        Ok(Scenario {
            sites: vec![Site { name: "the scenario".into(), duration, groups }],
            demand: located(self.demand, |keys| keys.demand(duration))?,
            release: release.transpose()?.unwrap_or(Release::LATEST),
            delays: Delays { boot: self.boot_time.map_or(delays.boot, |span| span.0), ..delays },
            interrupts: self.interruptions.unwrap_or(true),
        })
    }
}

impl GroupKeys {
    fn group(self, duration: Duration) -> Result<(Group, Outages), String> {
        let random = self.random_outages.map(|keys| (keys.up.0, keys.down.0));
        if random.is_some_and(|(up, down)| duration.div_duration_f64(up + down) > MAX_OUTAGES) {
            return Err(format!("`randomOutages` comes to more than {MAX_OUTAGES} outages"));
        }
        let (kind, zone) =
            (self.r#type.as_ref().unwrap_or(&self.name), self.zone.as_deref().unwrap_or("a"));
        let mut group = Group::new(&self.name, self.purchase, kind, zone, self.price.0.get());
        group.pods_per_node =
            self.pods_per_node.map_or(group.pods_per_node, |count| count.0.min(1000));
        group.launches_directly = true;
        group.max = self.max_size.map_or(10_000, |count| count.0.min(100_000));
        let fixed =
            self.outages.iter().map(|keys| keys.from.0..keys.from.0 + keys.r#for.0).collect();
        Ok((group, Outages { fixed, random, lingers: false }))
    }
}

impl DemandKeys {
    fn demand(self, duration: Duration) -> Result<Demand, String> {
        let jobs = self.jobs.map(|keys| Jobs {
            every: keys.every.0,
            most_pods: keys.max_pods.0,
            run_for: keys.run_for.0,
        });
        let mut levels: Vec<_> =
            self.levels.iter().map(|level| (level.from.0, level.pods)).collect();
        levels.sort_by_key(|(from, _)| *from);
        let arriving = |time: Duration| {
            jobs.map_or(0.0, |jobs| {
                time.div_duration_f64(jobs.every).max(1.0) * f64::from(jobs.most_pods)
            })
        };
        let steady = || levels.iter().map(|(_, pods)| f64::from(*pods));
        let at_once = steady().fold(0.0, f64::max)
            + arriving(jobs.map_or(duration, |jobs| jobs.run_for.min(duration)));
        if jobs.is_none() && levels.is_empty() {
            Err("`demand` needs `jobs` or `levels`".into())
        } else if at_once > MAX_PODS.0 || steady().sum::<f64>() + arriving(duration) > MAX_PODS.1 {
            Err(format!(
                "`demand` could come to more than {} pods at once, or {} in all",
                MAX_PODS.0, MAX_PODS.1
            ))
        } else {
            Ok(Demand { jobs, levels })
        }
    }
}
