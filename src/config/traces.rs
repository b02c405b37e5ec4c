//! A folder of spot availability traces as a scenario. They hold neither prices nor demand, so
//! those are assumed here.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use bytesize::ByteSize;
use regex::Regex;
use serde::Deserialize;
use spot_expander_core::model::{CapacityType, Release, sanitize};
use spot_expander_core::sim::{Delays, Demand, Group, Jobs, Outages, Scenario, Site};

use super::scenario::{InputError, LONGEST, in_file};
use super::yaml::read_up_to;

pub const ASSUMED: &str = "Assumed: every machine runs one pod and costs 1 an hour on demand, or 0.30 to 0.40 on spot, \
    by the seed. A trace above 0 has room for any number, and at 0 its running machines are lost. In each region, a job \
    of 1 to 4 pods arrives every 30 minutes and runs for 2 hours, on average.";
const JOBS: Jobs =
    Jobs { every: Duration::from_mins(30), most_pods: 4, run_for: Duration::from_hours(2) };

/// `us-east-1a_v100_8` is region, zone letter, family and size.
#[expect(clippy::expect_used, reason = "the pattern is a literal")]
static NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(([^_]*[0-9])-?[a-z])_(.+)$").expect("a valid pattern"));

#[derive(Deserialize)]
struct Trace {
    metadata: Metadata,
    data: Vec<f64>,
}

#[derive(Deserialize)]
struct Metadata {
    gap_seconds: f64,
}

pub fn load(dir: &Path, seed: u64) -> Result<Scenario, InputError> {
    let listing =
        fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<std::path::PathBuf> =
        listing.map_err(|error| error.to_string()).map_err(in_file(dir))?;
    files.retain(|file| {
        let hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !hidden && file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
    });
    files.sort();
    if files.is_empty() {
        return Err(in_file(dir)("it holds no .json file".into()));
    }

    let mut random = fastrand::Rng::with_seed(seed);
    let mut sites = BTreeMap::new();
    for file in &files {
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        let misnamed =
            || in_file(file)("name it ZONE_TYPE.json, such as us-east-1a_v100_1.json".into());
        let (_, [zone, region, kind]) = NAME.captures(&name).ok_or_else(misnamed)?.extract();
        let (duration, outages) = read(file).map_err(in_file(file))?;
        let on_demand = group("on-demand", CapacityType::OnDemand, "any", zone, 1.0);
        let groups = vec![(on_demand, Outages::default())];
        let new = Site { name: sanitize(region), duration, groups };
        let site = sites.entry(region.to_owned()).or_insert(new);
        site.duration = site.duration.min(duration);
        let (kind, price) = (kind.replacen('_', ".", 1), 0.3 + 0.1 * random.f64());
        let spot = group(&name, CapacityType::Spot, &kind, zone, price);
        site.groups.insert(site.groups.len() - 1, (spot, outages));
    }
    Ok(Scenario {
        sites: sites.into_values().collect(),
        demand: Demand { jobs: Some(JOBS), levels: Vec::new() },
        release: Release::LATEST,
        delays: Delays::default(),
        interrupts: true,
    })
}

fn group(name: &str, market: CapacityType, kind: &str, zone: &str, price: f64) -> Group {
    let mut group = Group::new(name, market, kind, zone, price);
    (group.pods_per_node, group.launches_directly) = (1, true);
    group
}

fn read(file: &Path) -> Result<(Duration, Outages), String> {
    let text = read_up_to(file, ByteSize::mib(64))?;
    let Trace { metadata, data } = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| error.to_string())?;
    if !(1.0..=86_400.0).contains(&metadata.gap_seconds) {
        return Err("metadata.gap_seconds must be from 1 to 86400".into());
    } else if let Some(index) = data.iter().position(|machines| *machines < 0.0) {
        return Err(format!("data[{index}] is negative, but counts machines"));
    }
    let at = |tick: usize| Duration::from_secs((metadata.gap_seconds * tick as f64) as u64);
    if data.is_empty() || at(data.len()) > LONGEST {
        return Err("data must cover from one tick to 400 days".into());
    }
    let (mut outages, mut tick) = (Outages::default(), 0);
    for run in data.chunk_by(|a, b| (*a < 1.0) == (*b < 1.0)) {
        outages.fixed.extend((run[0] < 1.0).then(|| at(tick)..at(tick + run.len())));
        tick += run.len();
    }
    Ok((at(tick), outages))
}
